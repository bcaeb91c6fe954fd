"""`hash` and `mask`. `Chain.protected` names the columns whose values they keep out of the destination."""

import hashlib
import hmac
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from pipelines.common import compute as pc
from pipelines.common import names
from pipelines.config.hash_key import check_value, key_of
from pipelines.config.transformers import HashConfig, MaskConfig
from pipelines.transformers.base import EachColumn, implements
from pipelines.values import numbers
from pipelines.values.convert import as_text, convert
from pipelines.values.errors import null_where
from pipelines.values.types import NUMBERS, TEMPORAL, Column, ColumnType, Kind
from pipelines.values.widening import is_padded

_HEX_DIGITS = 64


def canonical_text(values: pa.Array, declared: ColumnType) -> pa.Array:
    """Gives one form for a value, whichever source has it. Every stored hash depends on this, so it cannot change."""
    if pa.types.is_binary(values.type):
        return values
    if declared.kind in NUMBERS or pa.types.is_floating(values.type):
        return numbers.bare(numbers.digits(values, finite=False))
    if declared.kind in TEMPORAL and pa.types.is_string(values.type):
        # A batch stays text if one of its values is finer than a microsecond.
        values = convert(values, ColumnType(declared.kind))
    text = as_text(values)
    if declared.kind is Kind.TIMESTAMP:
        # Oracle and older SQL Servers keep a date as its midnight.
        return pc.replace_substring_regex(text, " 00:00:00$", "")
    if declared.kind is Kind.UUID:
        return pc.ascii_lower(text)
    return pc.ascii_rtrim(text, " ") if is_padded(declared) else text


class Protector(EachColumn):
    # This tells one secret key from another.
    key_check = ""

    def chosen_columns(self) -> list[str]:
        """JSON records may write one key in several letter cases, each of which becomes a column."""
        chosen = []
        for name in self.config.input_columns:
            alike = [given for given in self.input if given.casefold() == name.casefold()]
            chosen += alike or [names.require(name, self.input, wanted_by=self.name, place="its input")]
        return chosen


class Hash(Protector):
    def __init__(self, config: HashConfig, columns: Sequence[Column], folder: Path) -> None:
        key = key_of(config.key, folder)
        self._key = key.encode()
        self._keyed = hmac.new(self._key, digestmod="sha256")
        self.key_check = check_value(key)
        super().__init__(config, columns)

    def result_type(self, column: Column) -> ColumnType:
        return ColumnType(Kind.TEXT, _HEX_DIGITS, size_bounds_utf16=True)

    def convert(self, values: pa.Array, column: Column) -> pa.Array:
        if values.null_count == len(values):
            return pa.nulls(len(values), pa.string())
        distinct = canonical_text(values, column.type).cast(pa.binary()).dictionary_encode()
        return pa.array(map(self._hashed, distinct.dictionary.to_pylist()), pa.string()).take(distinct.indices)

    def _hashed(self, value: bytes) -> str:
        digest = self._keyed.copy()
        digest.update(value)
        return digest.hexdigest()

    def keystream(self, nonce: bytes, size: int) -> bytes:
        """Gives bytes that only the key's holder can work out. With SHA-512, no hash in a table tells of them."""
        return hashlib.shake_256(hmac.digest(self._key, nonce, "sha512")).digest(size)


@implements(MaskConfig)
class Mask(Protector):
    config: MaskConfig

    def result_type(self, column: Column) -> ColumnType:
        return ColumnType(Kind.TEXT, max(len(self.config.text) + self.config.keep_last, 1))

    def convert(self, values: pa.Array, column: Column) -> pa.Array:
        fixed, last = self.config.text, self.config.keep_last
        if not last or pa.types.is_binary(values.type) or values.null_count == len(values):
            return null_where(values.is_null(), pa.repeat(fixed, len(values)))
        text = canonical_text(values, column.type)
        # Blanks that pad a short value must not make it count as a long one.
        text = pc.utf8_trim_whitespace(text)
        ends = pc.if_else(pc.less(pc.utf8_length(text), 2 * last), "", pc.utf8_slice_codeunits(text, -last))
        return pc.binary_join_element_wise(fixed, ends, "")
