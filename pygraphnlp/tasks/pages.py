"""HTML reports: each is one file, which loads nothing else. Their templates extend page.html."""

from typing import Any

import jinja2


def render_page(template: str, **values: Any) -> str:
    """`template` is a path within the package. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pygraphnlp", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(template).render(values)
