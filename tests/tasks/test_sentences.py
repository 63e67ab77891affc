"""Splitting plain text, Markdown and LaTeX, however its lines are broken."""

import itertools
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pygraphnlp.tasks.sentences import read_sentences, split_sentences

POINTS = [
    "The experiments use only one small dataset",
    "The proof of Lemma 2 assumes convexity",
    "No error bars are reported",
    "Will the code be released",
]
REVIEW = """\
The paper proposes an optimiser for deep networks. It adapts the step of each layer (see Fig. 2) with a \
state-of-the-art estimate of curvature. The writing is clear. The code was not attached.

Weaknesses:
1. The experiments use only one small dataset. CIFAR-10 says little about ImageNet or about language. Please add one. \
Table 2. shows no more than noise.
2. The proof of Lemma 2 assumes that $f(x) = \\sum_i g_i(x) + h(x)$ is convex. That fails here. It should be said \
in the abstract. Readers will be misled.

Questions:
- Will the code be released? It would help. So would the seeds, the logs and the final weights of each run. Thank you.
- How was Thm. 3 checked?"""

markup = st.lists(
    st.sampled_from(
        [*"$\n\n .?>-*#\\(\t\r\0é1aA`|_\v", "word ", "The ", "$$", "e.g. ", "\u2028", "2. ", "long line " * 4, "---"]
    )
).map("".join)
latex = st.lists(
    st.sampled_from(
        [*"{}[]%$\n .\\~A", "So. ", "\\textbf{", "\\item ", "\\begin{quote}", "\\end{quote}", "\\vspace{1em}", "\\'"]
    )
).map("".join)


def texts(passage):
    return [sentence.text for sentence in split_sentences(passage)]


@pytest.mark.parametrize(
    "expected",
    [
        ["Take $f(x) = 0. Then y! Z$ as given. ", "Why?"],
        ["We have\n$$\na = b. C\n\n- d\n$$\nas shown. ", "Next."],
        ["It costs $5. ", "The other costs $10. ", "Set $x$ to 1."],
        ["1. A run costs $500.\n", "2. Slow.\n", "3. Why?\n", "4. Say how many ($k$) there are."],
        ["1. It costs $500 a run. ", "2. It is slow. ", "3. Say how many ($k$) there are."],
        ["It costs 500$ or so. ", "That is a lot. ", "It is 2$\\times$ slower. ", "Why?"],
        ["## Weaknesses\n", "no baselines\n", "- one\n", "- two"],
        ["Minor:\n", "no error bars\n", "only one small dataset is used in all of the experiments\n", "typos"],
        ["1. See Fig. 2 of Li et al. for this.\n", "Q2. And that?"],
        ["This line is long enough to have been wrapped by\nEmacs, and it goes\non.\n", "**Heading**\n", "Text."],
        ["**Why is it slow?** ", "“It is not.” ", "See *below.*"],
        ["> A quotation that was\n> wrapped\n", "Our answer."],
        ["Minor:\r\n\r\n", "one thing.\r\n", "Another."],
        ["Q1: the comparison with stronger recurrent baselines\n", "We added two."],
        ["Thm. 2 and Alg. 1 need i.i.d. samples, cf. Prop. A.3 and App. C. ", "They are not i.i.d. ", "We know."],
        ["Write `ok ? A : B` there. ", "See Appendix B. ", "We also cite J. Smith."],
        ["The answer is no. ", "Results are in Appendix C. ", "Runs took a day (or two?), or so."],
        ["You call it ``fast''. ", "It is not. ", "Nor is it ``exact''."],
        ["**W1 & W3.** Done. ", "(iii) Fixed. ", "Weakness 2. Agreed."],
        ["Results:\n", "| Run | F1. Dev |\n", "|---|---|\n", "| A. Big | 3 |\n", "and so on."],
        ["```\n", "x = 1. Y = 2\n", "z = 3\n", "```"],
        ["The experiments use only one small dataset\n", "the proof of Lemma 2 assumes convexity\n", "no error bars"],
        ["Q1: the stronger recurrent baselines\n", "we added two.\n", "Q2: what it is good for\n", "It parses."],
        ["Ours costs US$3.50/h. ", "The value $k$ is 3. ", "Avg. error falls with n. ", "Smith says so."],
        ["W1: one small dataset ", "W2: no error bars ", "● The proof is long ", "-The code is missing"],
        ["See \\cite{li} for the % of runs that fail. ", "Most do."],
        ["It is slow.", "2. It is large.", "The proof is wrong."],
    ],
)
def test_sentences(expected):
    assert texts("".join(expected)) == [text.strip() for text in expected]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\v", "\u2028"])
@pytest.mark.parametrize("mark", ["● ", "– ", "-", "W1.{}: ", "(iii) ", "\uf0b7\t", ""])
def test_each_item_of_a_list_stands_alone(mark, line_end):
    items = [mark.format(number) + point for number, point in enumerate(POINTS, start=1)]
    assert texts(line_end.join(items)) == items


@pytest.mark.parametrize("prefix", ["", "> "])
def test_wrapping_changes_nothing(prefix):
    def reading(width):
        marks = {"initial_indent": prefix, "subsequent_indent": prefix}
        return read_sentences("\n".join(textwrap.fill(line, width, **marks) for line in REVIEW.split("\n"))).plain

    expected = reading(1000)
    assert [width for width in range(50, 121) if reading(width) != expected] == []


@pytest.mark.parametrize("flat", [" ".join(REVIEW.split()), REVIEW.replace("\n", " "), REVIEW.replace("\n", "")])
def test_lost_line_breaks_are_put_back(flat):
    def lines(text):
        return [(piece.startswith("\n"), piece.strip()) for piece in read_sentences(text).plain]

    assert lines(flat) == lines(REVIEW)


def test_latex_reads_as_the_plain_text_does():
    source = r"""\documentclass{article}
\begin{document}
% a note to ourselves
\noindent\textbf{Comment:} \textit{The gain is 5\% on one dataset. Why?}

\noindent\textbf{Author Response:} See Table~\ref{two}, where $x^{2}$ is 3% {\bf lower}.\vspace{0.5cm}

\begin{enumerate}
  \item \textcolor{blue}{We added ``error bars''.}
  \item Done.\\ Thanks.
\end{enumerate}
\end{document}"""
    plain = """Comment: The gain is 5% on one dataset. Why?

Author Response: See Table two, where $x^{2}$ is 3% lower.

1. We added "error bars".
2. Done.
Thanks."""
    ours, theirs = (read_sentences(text) for text in (source, plain))
    assert [piece.split() for piece in ours.plain] == [piece.split() for piece in theirs.plain]
    assert [piece.count("\n") for piece in ours.plain[1:]] == [piece.count("\n") for piece in theirs.plain[1:]]
    assert ours.sentences[2].text.startswith(r"\textbf{Author") and ours.sentences[2].text.endswith("lower}.")


@settings(max_examples=300)
@given(markup)
def test_splitting_loses_nothing_and_offsets_are_right(text):
    sentences = split_sentences(text)
    assert all(sentence.text == text[sentence.start : sentence.end] != "" for sentence in sentences)
    kept = "".join(sentence.text for sentence in sentences)
    assert "".join(kept.replace(">", "").split()) == "".join(text.replace(">", "").split())


@settings(max_examples=200)
@given(latex)
def test_broken_latex_keeps_its_offsets(text):
    sentences = split_sentences(text)
    assert all(sentence.text == text[sentence.start : sentence.end] != "" for sentence in sentences)
    assert all(first.end <= second.start for first, second in itertools.pairwise(sentences))
