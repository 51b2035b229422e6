"""smolagents: an executor that runs a CodeAgent's code in a sandbox, while its tools stay in this process."""

from __future__ import annotations

import inspect
import keyword
import pickle
from collections.abc import Callable, Iterable
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from smolagents.local_python_executor import (
    DEFAULT_MAX_LEN_OUTPUT,
    CodeOutput,
    InterpreterError,
    LocalPythonExecutor,
    PythonExecutor,
)
from smolagents.utils import truncate_content

from .._errors import SealboxError
from .._protocol import already_gone
from .._sync import Client, Sandbox
from ._cells import succeeded, sync_client, transcript
from ._shell import IDLE_SECONDS, ShellOptions, checked_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["SealboxExecutor"]

_GUEST = (files(__package__) / "_smolagents_guest.py").read_text()


class SealboxExecutor(PythonExecutor):  # type: ignore[misc]
    """For `CodeAgent(executor=...)`. Its sandbox is made at the first step, and `cleanup` deletes it."""

    def __init__(
        self,
        client: Client | None = None,
        *,
        max_print_outputs_length: int = DEFAULT_MAX_LEN_OUTPUT,
        **options: Unpack[ShellOptions],
    ) -> None:
        self._client, self._options = sync_client(client), checked_options(options)
        self._idle_seconds = self._options.setdefault("ttl_seconds", IDLE_SECONDS)
        self._max_logs = max_print_outputs_length
        self._tools: dict[str, Any] = {}
        # Pickles only ever go in. Nothing that comes out is unpickled.
        self._variables: dict[str, bytes] = {}
        self._sent_to: tuple[str, int | None] | None = None  # a sandbox, and the generation of its interpreter
        self.sandbox: Sandbox | None = None
        self.state = {"_print_outputs": ""}  # where the agent finds what failed code had printed

    def send_tools(self, tools: dict[str, Any]) -> None:
        self._check_managed_agents(tools.values())
        self._tools = dict(tools)

    def send_variables(self, variables: dict[str, Any]) -> None:
        for name, value in variables.items():
            try:
                self._variables[name] = pickle.dumps(value)
            except Exception as error:
                raise TypeError(f"the variable {name!r} cannot be copied into the sandbox: {error}") from error
            self._sent_to = None

    def __call__(self, code_action: str) -> CodeOutput:
        self.state["_print_outputs"] = ""
        answers: list[Any] = []
        tools = {name: _as_function(tool, tool) for name, tool in self._tools.items()}
        if tools.pop("final_answer", None):
            final = self._tools["final_answer"]
            tools["submit_final_answer"] = _as_function(final, lambda **given: answers.append(final(**given)))

        sandbox, notes = self._prepare()
        result = sandbox.run(code_action, tools=tools)
        logs = truncate_content(notes + transcript(result), self._max_logs)
        if answers:
            return CodeOutput(answers[0], logs, is_final_answer=True)
        if succeeded(result):
            return CodeOutput(result.text, logs, is_final_answer=False)
        self.state["_print_outputs"] = logs
        cause = f"{result.error.name}: {result.error.message}" if result.error else result.status
        raise InterpreterError(truncate_content(f"Code execution failed: {cause}", self._max_logs))

    def cleanup(self) -> None:
        if self.sandbox:
            with already_gone():
                self.sandbox.delete()
            self.sandbox = None

    def _prepare(self) -> tuple[Sandbox, str]:
        """Returns a sandbox that has `final_answer` and the variables, and what the model must be told of it."""
        sandbox, notes = self._open()
        result = sandbox.run(_GUEST, stdin=pickle.dumps({}))
        if result.ok and self._variables and self._sent_to != (sandbox.id, result.generation):
            notes += transcript(result)
            result = sandbox.run(_GUEST, stdin=pickle.dumps(self._variables))
        if not result.ok:
            raise SealboxError(f"the sandbox could not be prepared: {transcript(result)}")
        self._sent_to = sandbox.id, result.generation
        return sandbox, notes + transcript(result)

    def _open(self) -> tuple[Sandbox, str]:
        notes = ""
        if self.sandbox:
            with already_gone():
                self.sandbox.set_ttl(self._idle_seconds)
                return self.sandbox, notes
            notes = "[sealbox] The sandbox had ended. This is a new one, without its variables and files.\n"
        self.sandbox = self._client.create_sandbox(state="memory", **self._options)
        return self.sandbox, notes

    def _check_managed_agents(self, agents: Iterable[Any]) -> None:
        """The sandbox's code chooses their tasks, so theirs must not run here. Nor can a sandbox wait for itself."""
        for agent in agents:
            executor = getattr(agent, "python_executor", None)
            if executor is self or isinstance(executor, LocalPythonExecutor):
                raise ValueError(f"the managed agent {agent.name!r} needs its own executor=SealboxExecutor()")
            self._check_managed_agents(getattr(agent, "managed_agents", {}).values())


def _as_function(tool: Any, call: Callable[..., Any]) -> Callable[..., Any]:
    """The code may pass a tool's declared inputs, and nothing else that its Python object would take."""

    def function(**arguments: Any) -> Any:
        if unknown := arguments.keys() - tool.inputs.keys():
            raise TypeError(f"{tool.name}() got an unexpected keyword argument {min(unknown)!r}")
        return call(**arguments)

    Parameter = inspect.Parameter
    parameters = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None if schema.get("nullable") else Parameter.empty)
        for name, schema in tool.inputs.items()
        if name.isidentifier() and not keyword.iskeyword(name)
    ]
    if len(parameters) < len(tool.inputs):  # an MCP tool's inputs can have any name
        parameters.append(Parameter("_others", Parameter.VAR_KEYWORD))
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__doc__ = tool.description
    return function
