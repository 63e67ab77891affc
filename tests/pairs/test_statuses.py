from types import SimpleNamespace

import pytest

pytest.importorskip("transformers")
pytest.importorskip("ftfy")

from pygraphnlp.pairs.config import Config
from pygraphnlp.pairs.data.normalise import normalise
from pygraphnlp.pairs.data.outline import outline
from pygraphnlp.pairs.evidence import Evidence, Found, PartnerScore
from pygraphnlp.pairs.statuses import judge

FIRST, SECOND = (0, 0), (1, 1)
WORDED = "The appendix now lists the hardware and its running times."


@pytest.mark.parametrize(
    ("answer", "text", "probability", "cosine", "status"),
    [
        (SECOND, WORDED, 0.7, 0.3, "answered"),
        (SECOND, WORDED, 0.7, 0.1, "unanswered"),
        (SECOND, "Done.", 0.7, 0.1, "answered"),
        (SECOND, WORDED, 0.95, 0.1, "answered"),
        (FIRST, WORDED, 0.7, 0.3, "unanswered"),
        (FIRST, WORDED, 0.95, 0.3, "answered"),
    ],
    ids=["related", "unrelated", "terse", "unrelated but likely", "shared", "shared but likely"],
)
def test_a_doubtful_point_does_not_borrow_an_answer(answer, text, probability, cosine, status):
    spans = [FIRST, SECOND]
    likelihoods = {(FIRST, FIRST): 0.99, (SECOND, answer): probability}
    partners = {pair: PartnerScore(value, value) for pair, value in likelihoods.items()}
    certain = dict.fromkeys(spans, 1.0)
    evidence = Evidence((certain, certain), (partners, partners), ({FIRST: 0.99, SECOND: probability}, certain))
    found = Found((spans, spans), list(likelihoods), (certain, certain), likelihoods)
    cosines = {(point, other): 0.3 for point in spans for other in spans} | {(SECOND, answer): cosine}
    outlines = outline(normalise(["A point.", "Another."])), outline(normalise([WORDED, text]))
    example = SimpleNamespace(outlines=outlines, document=SimpleNamespace(general=None))

    judged = judge(example, found, evidence, cosines, Config(structure_cues=False))

    assert [judged.verdicts[point].status for point in spans] == ["answered", status]
    assert ((SECOND, answer) in judged.pairs) == (judged.verdicts[SECOND].answered > 0.5) == (status == "answered")
