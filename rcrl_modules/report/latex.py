"""Tables as LaTeX, in plain ASCII that pdflatex sets with its default fonts."""

import re
import unicodedata

from rcrl_modules.report.markup import Bold, Table

GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho "
    "varsigma sigma tau upsilon phi chi psi omega"
)
MATHEMATICS = {
    **{chr(0x3B1 + index): name for index, name in enumerate(GREEK.split()) if name != "omicron"},
    **{"Γ": "Gamma", "Δ": "Delta", "Θ": "Theta", "Λ": "Lambda", "Ξ": "Xi", "Π": "Pi"},
    **{"Σ": "Sigma", "Φ": "Phi", "Ψ": "Psi", "Ω": "Omega", "≈": "approx"},
    **{"±": "pm", "\u00d7": "times", "·": "cdot", "≤": "leq", "≥": "geq", "≠": "neq"},
    **{"∞": "infty", "→": "to", "←": "gets", "↑": "uparrow", "↓": "downarrow", "†": "dagger"},
}
ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    # After the \\ that ends a row, these would be read as its options.
    **{character: f"{{{character}}}" for character in "[*"},
    **{character: rf"\ensuremath{{\{name}}}" for character, name in MATHEMATICS.items()},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": "{`}"},
    **{"\u2013": r"\textendash{}", "\u2014": r"\textemdash{}", "\u2212": r"\ensuremath{-}"},
    **{"\u2018": "{`}", "\u2019": "'", "\u201c": "``", "\u201d": "''"},
    **{"ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "ł": r"\l{}", "Ł": r"\L{}"},
    **{"²": r"\textsuperscript{2}", "³": r"\textsuperscript{3}"},
}
ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)


def latex_text(text: str) -> str:
    characters = unicodedata.normalize("NFC", " ".join(text.split()))
    return re.sub("-(?=-)", "-{}", "".join(map(_character, characters)))


def _character(character: str) -> str:
    if character in ESCAPES or " " <= character <= "~":
        return ESCAPES.get(character, character)
    plain = unicodedata.normalize("NFKD", character)
    if plain[0].isascii() and plain[1:] in ACCENTS:
        return rf"\{ACCENTS[plain[1:]]}{{{_character(plain[0])}}}"
    if plain != character and all(part.isascii() or part in ESCAPES for part in plain):
        return "".join(map(_character, plain))
    return f"{{[}}U+{ord(character):04X}]"  # The fonts lack it, and two names must stay apart.


def latex_table(table: Table) -> str:
    """For a document that loads booktabs and graphicx."""

    def lines(rows: list[list[str]]) -> list[str]:
        cells = [
            [rf"\textbf{{{latex_text(c)}}}" if isinstance(c, Bold) else latex_text(c) for c in row]
            for row in rows
        ]
        return [" & ".join(row) + r" \\" for row in cells]

    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
            *(r"\toprule", *lines([table.header])),
            *(r"\midrule", *lines(table.body)),
            *([r"\midrule", *lines(table.footer)] if table.footer else []),
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\caption{{{latex_text(table.caption)}}}",
            r"\end{table}",
        ]
    )
