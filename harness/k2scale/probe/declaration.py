"""What a workload file says about itself, read from its syntax without running it."""

from __future__ import annotations

import ast
import contextlib
import hashlib
import importlib.util
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Container, Mapping

from k2scale.errors import BadInputError
from k2scale.records import Options

MAX_FILE_BYTES = 2**20

# With one of these, a file can define a name that it does not spell out.
_OPEN_ENDED = {"*", "exec", "globals", "locals", "modules", "vars", "__dict__", "__getattr__"}


@dataclass(frozen=True)
class Command:
    words: list[str]
    path: list[str]
    """The folders of the user's PYTHONPATH."""


@dataclass(frozen=True)
class Declaration:
    name: str
    path: Path
    source: str = field(repr=False)
    summary: str
    constants: dict[str, Any]
    functions: list[str]
    options: Options
    """The keyword parameters of `setup`, with their defaults."""
    open_options: list[str]
    """Names that may be options too: see `_open_options`."""
    preload: list[str]
    """What to import before the fork: `module`, or `module:name` for a `from` import."""
    command: Command | None = None
    """Its placeholders are the options, and have no defaults."""

    @property
    def option_names(self) -> list[str]:
        return [*self.options, *self.open_options]

    @property
    def paths(self) -> list[Path]:
        """Any word of a command may name a file."""
        words = self.command.words if self.command else []
        return [Path(word.rpartition("=")[2]) for word in words]

    @property
    def unit(self) -> str:
        return str(self.constants.get("UNIT", "elements"))

    def unit_with(self, options: Options) -> str:
        """`UNITS` names what the size counts under a setting, or whenever an option is given."""
        given = {f"{key}={value}".lower() for key, value in options.items()}
        given |= {key.lower() for key, value in options.items() if value}
        units = dict(self.constants.get("UNITS", {}))
        return next(
            (str(units[setting]) for setting in units if str(setting).lower() in given), self.unit
        )

    @property
    def version(self) -> str:
        digest = hashlib.sha256(self.source.encode()).hexdigest()[:16]
        return str(self.constants.get("VERSION", digest))

    @property
    def smallest(self) -> int:
        smallest = self.constants.get("SMALLEST", 1)
        if not isinstance(smallest, int) or smallest < 1:
            raise BadInputError(f"SMALLEST in {self.name} must be a whole number of 1 or more.")
        return smallest

    @property
    def choices(self) -> dict[str, Any]:
        choices = self.constants.get("CHOICES", {})
        if not isinstance(choices, dict) or not all(map(_is_collection, choices.values())):
            raise BadInputError(
                f"CHOICES in {self.name} must give each option's values, "
                'as in {"topo": ("standard", "modified")}.'
            )
        return choices

    @property
    def devices(self) -> tuple[str, ...]:
        return _names(self.constants, "DEVICES", self.name) or ("cpu", "cuda")

    @property
    def axes(self) -> tuple[str, ...] | None:
        return _names(self.constants, "AXES", self.name) if "AXES" in self.constants else None

    def form_axes(self, options: Mapping[str, Any]) -> tuple[str, ...] | None:
        """`FORMS` names the options that give a workload another form, each with that form's axes.

        Only the loaded file knows such a form's defaults, which may depend on a user's file.
        """
        forms = self.constants.get("FORMS", {})
        return next((tuple(forms[name]) for name in forms if options.get(name)), None)

    @property
    def states_its_options(self) -> bool:
        """False where they are known only once the file is loaded."""
        is_stated = "setup" in self.functions and set(self.open_options) <= set(self.options)
        return is_stated or bool(self.command)

    def require_functions(self, found: Container[str]) -> None:
        if "setup" not in found:
            raise BadInputError(
                f"The workload {self.name} has no function `setup`. Add `def setup(size, device):` "
                "and `def run(inputs):`. If it is a script, give its command last, with {size} "
                f"in place of the argument that is to grow: -- python {self.name} {{size}}"
            )
        if "run" not in found:
            raise BadInputError(
                f"The workload {self.name} has no function `run`. Add `def run(inputs):`."
            )

    def as_loaded(self, answer: dict[str, Any]) -> Declaration:
        """Take over what the worker found on loading the file, which may compute its values."""
        self.require_functions(answer["functions"])
        return replace(
            self,
            constants=answer["constants"],
            functions=answer["functions"],
            options=answer["defaults"],
        )


def parse_file(path: Path) -> tuple[str, ast.Module]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise BadInputError(f"{path} is over 1 MiB, too large for a workload file. Is it one?")
    try:
        source = importlib.util.decode_source(path.read_bytes())
        return source, ast.parse(source, str(path))
    except (RecursionError, SyntaxError, ValueError) as error:
        raise BadInputError(f"{path} is not valid Python: {error}. Correct the file.") from error


def read_declaration(path: Path, name: str) -> Declaration:
    source, tree = parse_file(path)
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    setup = functions.get("setup")
    constants = _literals(
        (target.id, node.value)
        for node in tree.body
        if isinstance(node, (ast.Assign, ast.AnnAssign))
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name)
    )
    declaration = Declaration(
        name=name,
        path=path.absolute(),
        source=source,
        summary=(ast.get_docstring(tree) or "").partition("\n")[0],
        constants=constants,
        functions=list(functions),
        options=_defaults(setup.args) if setup else {},
        open_options=_open_options(setup.args, tree) if setup else [],
        preload=[*_names(constants, "PRELOAD", name), *leading_imports(tree, path)],
    )
    # Loading would tell too, but only after a build is installed and the whole script has run.
    words = set(map(_word, ast.walk(tree)))
    if words.isdisjoint(_OPEN_ENDED):
        declaration.require_functions(words)
    return declaration


def _word(node: ast.AST) -> str:
    """The name that a node defines or uses, if any."""
    names = (getattr(node, part, None) for part in ("asname", "name", "id", "attr"))
    return next(filter(None, names), "")


def _is_collection(value: Any) -> bool:
    return isinstance(value, (list, tuple, set, dict, str))


def _names(constants: dict[str, Any], constant: str, workload: str) -> tuple[str, ...]:
    """A constant that lists names. A lone one may lack its tuple's comma."""
    value = constants.get(constant) or ()
    if not _is_collection(value) or not all(isinstance(name, str) for name in value):
        raise BadInputError(f"{constant} in {workload} must be a tuple of names in quotes.")
    return (value,) if isinstance(value, str) else tuple(value)


def _literals(assignments: Any) -> dict[str, Any]:
    found = {}
    for name, node in assignments:
        with contextlib.suppress(TypeError, ValueError):
            found[name] = ast.literal_eval(node)
    return found


def _defaults(arguments: ast.arguments) -> Options:
    padding = [None] * (len(arguments.args) - len(arguments.defaults))
    pairs = [
        *list(zip(arguments.args, [*padding, *arguments.defaults]))[2:],
        *zip(arguments.kwonlyargs, arguments.kw_defaults),
    ]
    return _literals((parameter.arg, default) for parameter, default in pairs if default)


def _open_options(arguments: ast.arguments, tree: ast.Module) -> list[str]:
    """Parameters whose default is computed, and all that a `**options` could be looking for."""
    names = [argument.arg for argument in (*arguments.args[2:], *arguments.kwonlyargs)]
    return names + (_strings(tree) if arguments.kwarg else [])


def _strings(tree: ast.Module) -> list[str]:
    values = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return [value for value in values if isinstance(value, str) and value.isidentifier()]


def leading_imports(tree: ast.Module, path: Path) -> list[str]:
    """The libraries that the file opens with. Later imports may depend on the code above them."""
    modules: list[str] = []
    for node in tree.body[1 if ast.get_docstring(tree) else 0 :]:
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules += [f"{node.module}:{alias.name}" for alias in node.names]
        else:
            break
    # The user's own modules may start threads, which a fork would not carry over.
    beside = {entry.stem for entry in path.parent.glob("*.py")}
    beside |= {entry.parent.name for entry in path.parent.glob("*/__init__.py")}
    return [name for name in modules if name.replace(":", ".").partition(".")[0] not in beside]
