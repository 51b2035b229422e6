"""Run code on a sealbox server, and verify the receipt of every result.

>>> from sealbox import Client
>>> Client().run("print(1 + 1)").stdout
'2\\n'
"""

from ._async import AsyncClient, AsyncSandbox
from ._errors import ArchiveError, Problem, SealboxError, TransportError, VerificationError
from ._pack import ArchiveInfo
from ._protocol import Environment, FileInfo, Limits, Options, SandboxInfo, SandboxOptions, SnapshotInfo
from ._receipt import Keys, Receipt, check_chain, open_receipt
from ._result import GuestError, LostVariable, NotKept, Output, OutputFile, Result
from ._sync import Client, Sandbox
from ._verify import verify

__all__ = [
    "ArchiveError",
    "ArchiveInfo",
    "AsyncClient",
    "AsyncSandbox",
    "Client",
    "Environment",
    "FileInfo",
    "GuestError",
    "Keys",
    "Limits",
    "LostVariable",
    "NotKept",
    "Options",
    "Output",
    "OutputFile",
    "Problem",
    "Receipt",
    "Result",
    "Sandbox",
    "SandboxInfo",
    "SandboxOptions",
    "SealboxError",
    "SnapshotInfo",
    "TransportError",
    "VerificationError",
    "check_chain",
    "open_receipt",
    "verify",
]
