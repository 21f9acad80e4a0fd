"""Formatting of SymPy equations as LaTeX. It needs the `sympy` extra."""

import re
import textwrap
from collections.abc import Mapping

import sympy
from sympy.printing.latex import LatexPrinter

type Equations = Mapping[sympy.Symbol, sympy.Expr]
type Labels = Mapping[sympy.Symbol, str]

# More terms than this do not fit on a line, and TeX breaks no line within a fraction or a power.
MAX_NESTED_TERMS = 4
_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "#$%&_{}"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
_DOCUMENT = r"""% A network evolved with neoljax.
% x: observation, u: scaled input, z: preactivation, h: node, y: output, a: action.
\documentclass{article}
\usepackage{amsmath}
\begin{document}
\raggedright
\setlength{\parskip}{1ex}

BODY

\end{document}
"""


def _format_label(label: str) -> str:
    """Return `label` as literal text within a formula. Control characters become spaces."""
    text = re.sub(r"[\s\x00-\x1f\x7f]+", " ", label).translate(_ESCAPES)
    return rf"\text{{{text}}}"


class _EquationPrinter(LatexPrinter):
    """Prints labels as text, and numbers to the precision of float32."""

    def __init__(self, labels: Labels) -> None:
        super().__init__({"order": "none"})  # sorting is most of the time of a long sum
        self._symbol_texts = {symbol: _format_label(label) for symbol, label in labels.items()}

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        if symbol not in self._symbol_texts:
            self._symbol_texts[symbol] = super()._print_Symbol(symbol)
        return self._symbol_texts[symbol]

    def _print_Float(self, number: sympy.Float) -> str:
        mantissa, _, exponent = f"{float(number):.7g}".partition("e")
        return rf"{mantissa} \cdot 10^{{{int(exponent)}}}" if exponent else mantissa

    def _print(self, expression: sympy.Basic, **options: object) -> str:
        is_call = isinstance(expression, sympy.Function | sympy.Max | sympy.Min)
        if is_call and len(expression.args) > MAX_NESTED_TERMS and not expression.is_Piecewise:
            arguments = r",\allowbreak ".join(map(self._print, expression.args))
            return rf"\operatorname{{{type(expression).__name__.lower()}}}({arguments})"
        return super()._print(expression, **options)

    def _print_Mul(self, product: sympy.Mul) -> str:
        weight, source, *others = product.args
        if weight.is_Float and source.is_Symbol and not others:  # several times faster
            return rf"{self._print_Float(weight)}\, {self._print_Symbol(source)}"
        return super()._print_Mul(product)

    def _print_Add(self, total: sympy.Add, order: str | None = None) -> str:
        # The terms of a weighted sum are in the order of their sources, and a constant is last.
        def get_sort_key(term: sympy.Expr) -> tuple[bool, str, int, str]:
            name = getattr((term.args or [term])[-1], "name", "")
            return term.is_Number, name[:1], len(name), name

        first, *others = (self._print(term) for term in sorted(total.args, key=get_sort_key))
        return " ".join(
            [first, *(f"- {x[1:].lstrip()}" if x[0] == "-" else f"+ {x}" for x in others)]
        )


def format_aligned(equations: Equations, labels: Labels) -> str:
    """Return one displayed formula with a line for each equation, for a notebook."""
    printer = _EquationPrinter(labels)
    lines = (
        f"{printer.doprint(symbol)} &= {printer.doprint(x)}" for symbol, x in equations.items()
    )
    return "$$\\begin{aligned}" + " \\\\ ".join(lines) + "\\end{aligned}$$"


def format_document(equations: Equations, labels: Labels) -> str:
    """Return a document in which each equation is a paragraph, so that TeX breaks long sums."""
    printer, paragraphs = _EquationPrinter(labels), []
    for symbol, expression in equations.items():
        formula = f"{printer.doprint(symbol)} = {printer.doprint(expression)}"
        text = rf"\hangindent=2em $\displaystyle {formula}$"
        paragraphs.append(textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False))
    return _DOCUMENT.replace("BODY", "\n\n".join(paragraphs))
