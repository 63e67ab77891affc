from setuptools import find_packages, setup

setup(
    cmake_source_dir=".",
    packages=[*find_packages(include=["pygraphnlp*"]), "pygraphnlp.kernels"],
    # kernels/ must not be a package itself: it would shadow the `kernels` that transformers imports.
    package_dir={"pygraphnlp": "pygraphnlp", "pygraphnlp.kernels": "kernels/triton"},
)
