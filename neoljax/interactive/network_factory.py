"""Construction of a population's plain Python networks, also after unpickling."""

import functools
import io
import pickle
from collections.abc import Callable

import cloudpickle

from neoljax.base.errors import UsageError
from neoljax.base.typing import JsonDict
from neoljax.experiment.plan import Cell
from neoljax.network.activations import ACTIVATIONS
from neoljax.storage.networks import runtime
from neoljax.storage.networks.plain_python import RuntimeTranslator
from neoljax.storage.networks.runtime import Runtime

Functions = dict[str, Callable]


@functools.cache  # `serialize_network` relies on the identity of the functions
def _compile_functions(source: str) -> dict[str, Functions]:
    """Return the functions that a `function_source` defines or uses, by category and name."""
    namespace = dict(vars(runtime))
    exec(source, namespace)
    return {
        "activation": namespace["ACTIVATIONS"],
        "aggregation": runtime.AGGREGATIONS,
        "rule": {"learn": namespace["learn"]},
        "node": {"integrate": namespace["integrate"]},
    }


class FunctionTable(Functions):
    """The functions of one category by name. It pickles as their source, so lambdas are allowed."""

    def __init__(self, source: str, category: str) -> None:
        super().__init__(_compile_functions(source)[category])
        self._arguments = source, category

    def __reduce__(self) -> tuple:
        return FunctionTable, self._arguments


class NetworkFactory:
    """Builds the networks of one experiment.

    It pickles as the generated source of the activations and the rule, so a worker process needs
    neither the user's JAX functions nor a JAX backend. The cell is unpickled on first use only.
    """

    def __init__(self, cell: Cell) -> None:
        vars(self).update(cell=cell, translator=RuntimeTranslator(cell.require_experiment()))
        self._runtime_class = self.translator.runtime_class

    @functools.cached_property
    def cell(self) -> Cell:
        """The experiment and its settings. Unpickling it registers its custom activations."""
        if isinstance(self._pickled_cell, str):
            raise UsageError(
                f"This genome was pickled without its experiment: {self._pickled_cell}. Export it "
                "in the process that evolved it."
            )
        cell, activations = pickle.loads(self._pickled_cell)
        for name, function in activations.items():
            ACTIVATIONS.setdefault(name, function)
        return cell

    @functools.cached_property
    def translator(self) -> RuntimeTranslator:
        """The translator of the cell's genomes."""
        return RuntimeTranslator(self.cell.require_experiment())

    @functools.cached_property
    def source(self) -> str:
        """The Python source of the activations and the rule."""
        return self.translator.function_source

    @functools.cached_property
    def _pickled_cell(self) -> bytes | str:
        """The cell with its activations, or the reason why it cannot be pickled."""
        names = self.cell.require_experiment().schema.spec.activations
        try:
            return cloudpickle.dumps((self.cell, {name: ACTIVATIONS[name] for name in names}))
        except Exception as error:  # a task may hold any object, such as a lock or a window
            return f"{type(error).__name__}: {error}"

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("source", "_runtime_class", "_pickled_cell")}

    def __deepcopy__(self, memo: dict) -> "NetworkFactory":
        return self

    def create_network(self, spec: JsonDict) -> Runtime:
        """Return the network of a `translator.build_spec` result, in its initial state."""
        functions = _compile_functions(self.source)
        learn, integrate = functions["rule"]["learn"], functions["node"]["integrate"]
        return self._runtime_class(spec, functions["activation"], learn, integrate)

    def serialize_network(self, network: Runtime) -> bytes:
        """Pickle a network with its activations and learned weights, and its functions by name."""
        names = {
            id(function): (category, name)
            for category, functions in _compile_functions(self.source).items()
            for name, function in functions.items()
            if callable(function)
        }

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> tuple[str, str] | None:
                return names.get(id(value))

        Pickler(buffer := io.BytesIO()).dump(network)
        return buffer.getvalue()

    def deserialize_network(self, data: bytes) -> Runtime:
        """Return the network for which `serialize_network` returned `data`."""
        functions = _compile_functions(self.source)

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, key: tuple[str, str]) -> object:
                return functions[key[0]][key[1]]

        return Unpickler(io.BytesIO(data)).load()
