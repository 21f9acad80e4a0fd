"""Emits the vector code of `simd.map_simd`: a varying scalar is a vector of all lanes' values."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence

from neoljax.kernels.ir import Variable
from neoljax.kernels.scalars import (
    NATIVE_VECTOR_TYPES,
    Scalar,
    Template,
    format_broadcast,
    get_c_type,
    get_vector_type,
)
from neoljax.kernels.writer import Buffer, SourceWriter

_VECTOR_NAME = re.compile(r"\bvec\d+\b")
_SELECT_LIMIT = 8  # up to this size, a varying offset selects elements instead of addressing them


class VectorWriter(SourceWriter):
    """Emits vector code for each expression that has a varying operand.

    An expression without a vector form becomes a loop over the lanes. Inactive lanes compute
    arbitrary values, which is safe because every index is clamped and no operation traps.
    """

    def __init__(self, lane_count: int, varying_variables: set[Variable]) -> None:
        super().__init__(is_host=True)
        self.lane_count, self.varying_variables = lane_count, varying_variables
        self._element_types: dict[Scalar, str] = {}  # of each vector, by name
        self._active_mask: Scalar = 1
        self._store_masks: dict[Buffer, Scalar] = {}  # where inactive lanes must keep their values

    def is_vector(self, scalar: Scalar) -> bool:
        return scalar in self._element_types

    def create_parameter(self, c_type: str) -> str:
        return self._create_vector_name(c_type)

    def _create_vector_name(self, c_type: str) -> str:
        name = self.create_name("vec")
        self._element_types[name] = c_type
        return name

    def _load_vector(self, c_type: str, expression: str) -> str:
        name, vector_type = self._create_vector_name(c_type), get_vector_type(c_type)
        self.lines.append(f"const {vector_type} {name} = ({vector_type})({expression});")
        return name

    def _broadcast_scalar(self, c_type: str, scalar: Scalar) -> Scalar:
        """Return `scalar` as a vector."""
        if self.is_vector(scalar):
            return scalar
        expression = format_broadcast(c_type, scalar)
        return self.memoize(expression, lambda: self._load_vector(c_type, expression))

    def _select_lane(self, expression: str) -> str:
        """Rewrite a scalar expression of vectors to read their element `lane`."""

        def format_element(match: re.Match[str]) -> str:
            is_bool = self._element_types[match[0]] == "bool"
            return f"({match[0]}[lane] < 0)" if is_bool else f"{match[0]}[lane]"

        return _VECTOR_NAME.sub(format_element, expression)

    def load_scalar(self, c_type: str, expression: str) -> str:
        if "vec" not in expression:
            return super().load_scalar(c_type, expression)
        if self._element_types.get(expression) == c_type:
            return self._load_vector(c_type, expression)
        name, element = self._create_vector_name(c_type), self._select_lane(expression)
        element = f"-(bool)({element})" if c_type == "bool" else element
        self.lines.append(
            f"{get_vector_type(c_type)} {name}{{}}; FOR_EACH_LANE {name}[lane] = {element};"
        )
        return name

    def load_template(self, template: Template, operands: Sequence[Scalar]) -> str:
        if not template.vector_text or not any(map(self.is_vector, operands)):
            return super().load_template(template, operands)
        vectors = map(self._broadcast_scalar, template.operand_types, operands)
        return self._load_vector(template.result_type, template.vector_text.format(*vectors))

    def define_index(self, expression: str, c_type: str = "int") -> Scalar:
        types = {self._element_types[x] for x in _VECTOR_NAME.findall(expression)}
        if types not in ({"int"}, {"unsigned"}):
            return super().define_index(expression, c_type)
        expression = expression.replace("(unsigned)vec", "(simd_unsigned)vec")
        return self.memoize(expression, lambda: self._load_vector(c_type, expression))

    def declare_variable(self, c_type: str, initial: Scalar, *, is_varying: bool) -> str:
        if not is_varying:
            return super().declare_variable(c_type, initial, is_varying=False)
        initial, name = self._broadcast_scalar(c_type, initial), self._create_vector_name(c_type)
        self.lines.append(f"{get_vector_type(c_type)} {name} = {initial};")
        return name

    def define_lane_indices(self) -> Scalar:
        """Return the vector of each lane's index."""
        expression = f"simd_int{{{', '.join(map(str, range(self.lane_count)))}}}"
        return self.memoize(expression, lambda: self._load_vector("int", expression))

    def load_lanes(self, buffer: Buffer, row: Scalar) -> Scalar:
        """Return the `lane_count` consecutive elements of a row of a uniform 32-bit buffer."""
        c_type = get_c_type(buffer)
        if self.is_vector(row):
            offset = self.offset_index(row, self.define_lane_indices(), self.lane_count)
            return self.load_element(buffer, offset)
        first = self.access_buffer(buffer, f"{row} * {self.lane_count}")
        return self._load_vector(c_type, f"*(const {get_vector_type(c_type)}*)&{first}")

    def load_constant(self, c_type: str, pointer: str, offset: Scalar) -> Scalar:
        if not self.is_vector(offset) or c_type == "bool" or c_type not in NATIVE_VECTOR_TYPES:
            return super().load_constant(c_type, pointer, offset)
        expression = f"GATHER({pointer}, {offset})"
        return self.memoize(expression, lambda: self._load_vector(c_type, expression))

    def _address_lanes(self, buffer: Buffer, offset: Scalar) -> tuple[str, Scalar]:
        """Return a pointer to the buffer's scalars, and each lane's offset from it."""
        c_type = get_c_type(buffer)
        self.access_buffer(buffer, offset)
        if buffer.is_varying:
            c_type = "int" if c_type == "bool" else c_type
            offset = self.offset_index(offset, self.define_lane_indices(), self.lane_count)
        return f"(({c_type}*)&{buffer.name}(0))", offset

    def load_element(self, buffer: Buffer, offset: Scalar) -> Scalar:
        c_type = get_c_type(buffer)
        if not self.is_vector(offset):
            load = self._load_vector if buffer.is_varying else self.load_scalar
            return load(c_type, self.access_buffer(buffer, offset))
        if buffer.size <= _SELECT_LIMIT and c_type in NATIVE_VECTOR_TYPES:
            elements = [self.load_element(buffer, index) for index in range(buffer.size)]
            return self.select_scalar(c_type, offset, elements)
        pointer, offset = self._address_lanes(buffer, offset)
        if c_type in NATIVE_VECTOR_TYPES and (buffer.is_varying or c_type != "bool"):
            return self._load_vector(c_type, f"GATHER({pointer}, {offset})")
        return self.load_scalar(c_type, f"{pointer}[{offset}]")

    def store_element(
        self, buffer: Buffer, offset: Scalar, element: Scalar, condition: Scalar = 1
    ) -> None:
        c_type = get_c_type(buffer)
        condition = self.conjoin_conditions(condition, self._store_masks.get(buffer, 1))
        if not self.is_vector(offset):
            if buffer.is_varying:
                if self.is_vector(condition):
                    previous = self.load_element(buffer, offset)
                    element = self.select_if(c_type, condition, element, previous)
                    condition = 1
                element = self._broadcast_scalar(c_type, element)
                if buffer.size > _SELECT_LIMIT:
                    self.lines.append("PREVENT_MASKED_STORE;")
            super().store_element(buffer, offset, element, condition)
        elif buffer.is_varying and buffer.size <= _SELECT_LIMIT and c_type in NATIVE_VECTOR_TYPES:
            for index in range(buffer.size):
                is_selected = self.define_index(f"{offset} == {index}", "bool")
                self.store_element(
                    buffer, index, element, self.conjoin_conditions(condition, is_selected)
                )
        else:
            pointer, offset = self._address_lanes(buffer, offset)
            sign = "-(bool)" if buffer.is_varying and c_type == "bool" else ""
            statement = f"if ({condition}) {pointer}[{offset}] = {sign}{element};"
            self.lines.append(f"FOR_EACH_LANE {self._select_lane(statement)}")

    def reduce_lanes(self, c_type: str, scalar: Scalar) -> Scalar:
        if not self.is_vector(scalar):
            return scalar
        name = self.create_name("v")
        if c_type == "bool":
            active = self.conjoin_conditions(scalar, self._active_mask)
            self.lines.append(f"const bool {name} = is_any_true({active});")
            return name
        if self._active_mask != 1:
            lowest = "(-__builtin_inff())" if c_type == "float" else self._format_minimum(c_type)
            scalar = self.select_if(c_type, self._active_mask, scalar, lowest)
        self.lines.append(f"const {c_type} {name} = __builtin_reduce_max({scalar});")
        return name

    @staticmethod
    def _format_minimum(c_type: str) -> Scalar:
        return 0 if "unsigned" in c_type else f"(({c_type})(1u << (8 * sizeof({c_type}) - 1)))"

    @contextlib.contextmanager
    def _restore_masks(self) -> Iterator[None]:
        masks = self._active_mask, self._store_masks
        yield
        self._active_mask, self._store_masks = masks

    def _set_mask(self, mask: Scalar, buffers: Sequence[Buffer]) -> None:
        self._active_mask = mask
        self._store_masks = self._store_masks | dict.fromkeys(buffers, mask)

    @contextlib.contextmanager
    def open_branch(
        self, index: Scalar, case: int, case_count: int, results: Sequence[Buffer]
    ) -> Iterator[None]:
        if not self.is_vector(index):
            with super().open_branch(index, case, case_count, results):
                yield
            return
        comparison = "<=" if case == 0 else ">=" if case == case_count - 1 else "=="
        is_selected = self.define_index(f"{index} {comparison} {case}", "bool")
        mask = self.conjoin_conditions(is_selected, self._active_mask)
        with self._restore_masks(), self.open_scope(f"if (is_any_true({mask}))"):
            self._set_mask(mask, results if case else ())  # later cases overwrite their lanes
            yield

    @contextlib.contextmanager
    def open_while(
        self, condition: Variable, results: Sequence[Buffer]
    ) -> Iterator[Callable[[Scalar], None]]:
        if condition not in self.varying_variables:
            with super().open_while(condition, results) as break_unless:
                yield break_unless
            return
        running = self.declare_variable("bool", self._active_mask, is_varying=True)
        with self._restore_masks(), self.open_loop("while (true)"):
            self._set_mask(self._load_vector("bool", running), ())
            yield functools.partial(self._deactivate_lanes, running, results)

    def _deactivate_lanes(self, running: str, results: Sequence[Buffer], condition: Scalar) -> None:
        mask = self._broadcast_scalar("bool", self.conjoin_conditions(condition, self._active_mask))
        self.lines.append(f"if (!is_any_true({mask})) break; {running} = {mask};")
        self._set_mask(mask, results)
