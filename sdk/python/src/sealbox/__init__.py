"""Run code on a sealbox server, and verify the receipt of every result.

>>> import sealbox
>>> with sealbox.local() as client:  # or sealbox.Client(), for a server that is running
...     client.run("print(1 + 1)").stdout
'2\\n'
"""

from ._async import AsyncClient, AsyncSandbox
from ._async_process import AsyncProcess
from ._commands import ExecOptions, Log, ProcessInfo, StartOptions
from ._errors import ArchiveError, OutputLimitError, Problem, SealboxError, TransportError, VerificationError
from ._grading import Case, CaseResult, GradeOptions, Grading, verify_grading
from ._install import InstallError
from ._local_client import AsyncLocalClient, LocalClient, async_local, local
from ._local_server import LocalOptions, StartError
from ._operators import Activity, ActivityReport, OwnerUsage, UsageReport
from ._pack import ArchiveInfo
from ._protocol import (
    Environment,
    FileChange,
    FileInfo,
    Limits,
    Network,
    Options,
    SandboxInfo,
    SandboxOptions,
    SnapshotInfo,
)
from ._receipt import Keys, Receipt, check_chain, open_receipt
from ._result import CommandResult, Contact, Exit, GuestError, LostVariable, NotKept, Output, OutputFile, Result
from ._sync import Client, Sandbox
from ._sync_process import Process
from ._tools import Tools
from ._verify import verify, verify_process

__all__ = [
    "Activity",
    "ActivityReport",
    "ArchiveError",
    "ArchiveInfo",
    "AsyncClient",
    "AsyncLocalClient",
    "AsyncProcess",
    "AsyncSandbox",
    "Case",
    "CaseResult",
    "Client",
    "CommandResult",
    "Contact",
    "Environment",
    "ExecOptions",
    "Exit",
    "FileChange",
    "FileInfo",
    "GradeOptions",
    "Grading",
    "GuestError",
    "InstallError",
    "Keys",
    "Limits",
    "LocalClient",
    "LocalOptions",
    "Log",
    "LostVariable",
    "Network",
    "NotKept",
    "Options",
    "Output",
    "OutputFile",
    "OutputLimitError",
    "OwnerUsage",
    "Problem",
    "Process",
    "ProcessInfo",
    "Receipt",
    "Result",
    "Sandbox",
    "SandboxInfo",
    "SandboxOptions",
    "SealboxError",
    "SnapshotInfo",
    "StartError",
    "StartOptions",
    "Tools",
    "TransportError",
    "UsageReport",
    "VerificationError",
    "async_local",
    "check_chain",
    "local",
    "open_receipt",
    "verify",
    "verify_grading",
    "verify_process",
]
