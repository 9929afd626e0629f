"""Element cards cut into words by array operations, with no Python object for each word."""

import re
import string
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from pdn.base.arrays import Array, Bools, Floats, Ints, batches, spans
from pdn.base.background import shared_out
from pdn.base.errors import InputError
from pdn.circuit.elements import Lines, is_among
from pdn.formats.spice.expressions import suffix_scale
from pdn.formats.spice.statements import Statement, folded, holds

MAX_NAME = 255
_PADDING = " " * (MAX_NAME + 9)  # lets the longest word's width be read from any word's start
_BYTES_AT_ONCE = 2**19  # so that the masks over them stay in the cache
_EXPRESSION = re.compile(r"\{[^{}\n]*+(?:\s*+\+[^{}\n]*+)*+\}|'[^'\n]*+(?:\s*+\+[^'\n]*+)*+'")
_NAMED_KINDS = "|".join(  # HSPICE's `G1 a b VCCS c d 1`, up to that word
    rf"{letter}(?:\S*+[ \t]++){{3}}(?={kind})"
    for letter, kind in zip("egfh", ("vcvs", "vccs", "cccs", "ccvs"), strict=True)
)
# Other spellings of plain forms: a mark that is quick to find, the pattern, and what replaces it.
_RESPELLINGS = (
    ('"', re.compile(r'\b(?:mfg|pn|type)="[^"\n]*+"'), ""),  # LTspice's catalogue entries
    ("noiseless", re.compile(r"(?m)[ \t]noiseless[ \t]*+$"), ""),
    (
        "endrepeat",
        re.compile(r"\bpwl[ \t(]++repeat[ \t]++forever\b((?:.|\n\s*+\+)*?)endrepeat"),
        r"pwl \1 r",
    ),
    ("", re.compile(rf"(\n[ \t]*+(?:{_NAMED_KINDS}))\w{{4}}\b"), r"\1"),
)


class Words:
    """The words of some cards. Card `c` has the words from `first[c]` up to `first[c + 1]`."""

    def __init__(self, runs: Sequence[Statement], lines: Lines) -> None:
        self._lines = lines
        self._expressions: dict[str, int] = {}
        text = folded("\n".join(["", *(run.text for run in runs), _PADDING]))
        for mark, pattern, plain in _RESPELLINGS:
            text = pattern.sub(plain, text) if holds(text, mark) else text
        if "{" in text or "'" in text:
            text = _EXPRESSION.sub(self._set_aside, text)
        self._formulas = list(self._expressions)
        self._bytes = np.frombuffer(text.encode(), dtype=np.uint8)
        start, stop, breaks, equals = _boundaries(self._bytes)

        # A "+" that starts a line continues the card before, and is no part of a word.
        leading = np.searchsorted(start, breaks)
        opens = np.diff(leading) > 0
        opens[opens] = self._bytes[start[leading[:-1][opens]]] != ord("+")
        if (continued := leading[:-1][(np.diff(leading) > 0) & ~opens]).size:
            start[continued] += 1
            start, stop = start[start < stop], stop[start < stop]
            leading = np.searchsorted(start, breaks)
        self._start, self._size = start, stop - start
        self.initial = self._bytes[start]  # the first byte of each word
        self.keyed = np.zeros(start.size + 1, dtype=bool)  # whether "=" follows it
        self.keyed[np.searchsorted(start, equals) - 1] = True

        counts = np.array([run.text.count("\n") + 1 for run in runs], dtype=np.int64)
        numbers = spans(np.array([run.line for run in runs], dtype=np.int64), counts)
        self.first: Ints = np.append(leading[:-1][opens], self._start.size)
        self.line: Ints = numbers[opens]
        if self.first[0]:
            raise lines.error(runs[0].line, "a line that starts with + continues no card; join it")
        for word in np.flatnonzero(self._size > MAX_NAME)[:1]:
            problem = f"a word is over the limit of {MAX_NAME} characters; shorten it"
            raise lines.error(self.line[self.card_of(word)], problem)

    def card_of(self, word: int) -> int:
        return int(self.first.searchsorted(word, side="right")) - 1

    def text(self, words: Ints) -> Array:
        """Return some words as an array of bytes."""
        start, size = self._start[words], self._size[words]
        width = -(-int(size.max(initial=1)) // 8) * 8
        windows = np.ndarray(
            (self._bytes.size - width + 1,), f"S{width}", self._bytes, strides=(1,)
        )
        masks = (255 * np.tri(width + 1, width, -1, np.uint8)).view(np.uint64)  # by word size
        text = windows[start]
        for own in batches(text.size, width):
            text[own].view(np.uint64)[:] &= masks.take(size[own], axis=0).ravel()
        return text

    def separators(self, words: Ints) -> tuple[Bools, Bools]:
        """Say which words end in a comma between two digits, and which in no comma at all."""
        stop = self._start[words] + self._size[words]
        comma = self._bytes[stop] == ord(",")
        digits = (self._bytes[stop - 1] - ord("0") < 10) & (self._bytes[stop + 1] - ord("0") < 10)
        return comma & digits, ~comma

    def written(self, word: int) -> str:
        """Return one word, or the expression that it stands for."""
        start = self._start[word]
        text = self._bytes[start : start + self._size[word]].tobytes().decode()
        if (aside := re.fullmatch(r"\{([0-9]+)", text)) and int(aside[1]) < len(self._formulas):
            return self._formulas[int(aside[1])]
        return text

    def error(self, card: int, message: str) -> InputError:
        return self._lines.error(self.line[card], f"{self.written(self.first[card])}: {message}")

    def _set_aside(self, match: re.Match[str]) -> str:
        """Put one word in place of an expression, and keep the count of lines."""
        text = re.sub(r"\n\s*+\+", " ", match[0])
        index = self._expressions.setdefault(text, len(self._expressions))
        return f" {{{index} " + "\n+" * match[0].count("\n")


def _boundaries(codes: Array) -> tuple[Ints, Ints, Ints, Ints]:
    """Return where words start and stop, and where the line breaks and the "=" signs are."""

    def within(first: int) -> list[Ints]:
        part = codes[first : first + _BYTES_AT_ONCE + 1]
        in_word = (part > ord(" ")) & ~is_among(part, "=,()")
        marks = in_word[1:] != in_word[:-1], part[:-1] == ord("\n"), part[:-1] == ord("=")
        changes, breaks, equals = (first + np.flatnonzero(mark) for mark in marks)
        inside = int(in_word[0])
        return [changes[inside::2] + 1, changes[1 - inside :: 2] + 1, breaks, equals]

    found = shared_out(within, range(0, codes.size, _BYTES_AT_ONCE), True)
    start, stop, breaks, equals = map(np.concatenate, zip(*found, strict=True))
    return start, stop, breaks, equals


def _hashed(items: Array) -> tuple[Array, Array]:
    """Return each item (or row) as a row of 64-bit integers, and a hash of it."""
    if items.itemsize % 8:
        items = items.astype(f"S{items.itemsize // 8 * 8 + 8}")
    packed = np.ascontiguousarray(items).view(np.uint64).reshape(len(items), -1)
    key = np.zeros(len(items), dtype=np.uint64)
    for own in batches(len(items), 8 * packed.shape[1]):
        for column in packed[own].T:
            mixed = key[own] ^ (key[own] >> np.uint64(29)) ^ column
            key[own] = mixed * np.uint64(0x9E3779B97F4A7C15)
    return packed, key


class NameIndex:
    """Finds names among many. A dictionary of them would take five times as long to make."""

    def __init__(self, names: Array) -> None:
        self._names, key = names, _hashed(names)[1]
        self._order = np.argsort(key)
        self._sorted = key[self._order]

    def find(self, name: str) -> Ints:
        """Return each place at which a name stands."""
        (key,) = _hashed(np.array([name.encode()], dtype=self._names.dtype))[1]
        alike = self._order[
            self._sorted.searchsorted(key) : self._sorted.searchsorted(key, "right")
        ]
        return np.asarray(alike[self._names[alike] == name.encode()])


def distinct(items: Array) -> tuple[Ints, Ints]:
    """Return where each distinct item (or row) first stands, and which of those each item is.

    This sorts hashes, which is several times faster than sorting text.
    """
    if len(items) < 2:
        return np.arange(len(items)), np.arange(len(items))
    packed, key = _hashed(items)
    # With its position in the low bits of each key, a plain sort does the work of an argsort.
    bits = np.uint64(len(items).bit_length())
    key = np.sort(key >> bits << bits | np.arange(len(items), dtype=np.uint64))
    order = (key ^ (key >> bits << bits)).view(np.int64)
    heads = np.flatnonzero(np.append(True, key[1:] >> bits != key[:-1] >> bits))
    leader = np.empty_like(order)
    leader[order] = np.repeat(order[heads], np.diff(heads, append=order.size))
    parts = batches(len(items), 8 * packed.shape[1])
    if not all(np.array_equal(packed.take(leader[own], axis=0), packed[own]) for own in parts):
        clashes = np.flatnonzero((packed[leader] != packed).any(axis=1))
        _, first, which = np.unique(packed[clashes], axis=0, return_index=True, return_inverse=True)
        leader[clashes] = clashes[first][which.ravel()]
    leads = leader == np.arange(leader.size)
    return np.flatnonzero(leads), (np.cumsum(leads) - 1)[leader]


def plain_numbers(words: Array) -> Floats:
    """Read words such as '2.5e-3' and '10uf'. Any other gives NaN, and needs a closer look."""
    values = np.full(words.size, np.nan)
    digits = np.strings.rstrip(words, string.ascii_lowercase.encode())
    plain = (np.strings.strip(digits, b"0123456789.e+-") == b"") & (digits != b"")
    plain &= np.strings.isdigit(np.strings.lstrip(digits, b".+-").astype("S1"))
    with suppress(ValueError):
        values[plain] = digits[plain].astype(float)
    lettered = np.flatnonzero(plain & (digits != words))
    tails = (
        np.strings.replace(words[lettered], digits[lettered], b"", 1)
        if lettered.size
        else words[:0]
    )
    first, which = distinct(tails)
    values[lettered] *= np.array([suffix_scale(tail.decode()) for tail in tails[first]])[which]
    return np.where(np.isfinite(values), values, np.nan)
