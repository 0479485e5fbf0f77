"""The one path that every call takes: decide, queue, copy in, run, copy back, audit."""

import errno
import glob
import math
import os
import threading
import time
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from sandgate.shim import wire
from sandgate.sidecar import audit
from sandgate.sidecar.callers import Caller, ShimCaller
from sandgate.sidecar.cell import Cells
from sandgate.sidecar.errors import Refused, Rejected, TransferFailed, TransferTimedOut
from sandgate.sidecar.masking import mask_text
from sandgate.sidecar.policy import Decision, Policy
from sandgate.sidecar.profile import Profile, fits
from sandgate.sidecar.returning import Returning
from sandgate.sidecar.running import SHUT_DOWN, TIMED_OUT, Run
from sandgate.sidecar.settings import Settings
from sandgate.sidecar.slots import Slots
from sandgate.sidecar.staging import Staging
from sandgate.sidecar.vault import Vault
from sandgate.sidecar.workers import Workers
from sandgate.sidecar.workspace import Workspace

MAX_RUNNING, MAX_WAITING, MAX_STREAMING = 8, 64, 8
EXIT_TIMED_OUT, EXIT_REFUSED, EXIT_NO_BINARY = 124, 126, 127
MAX_ARGUMENTS = 10_000
_MAX_AUDITED_FILES = 50


class Broker:
    def __init__(self, settings: Settings, profile: Profile) -> None:
        self.settings = settings
        self.profile = profile
        self.policy = Policy(profile, settings.allow, settings.deny)
        self.vault = Vault(settings, profile)
        self.cells = Cells(settings, profile)
        self.workers = Workers()
        self.stopping = threading.Event()
        self.short_slots = Slots(MAX_RUNNING, MAX_WAITING)
        self.stream_slots = Slots(MAX_STREAMING, 0)
        self.refresh_locks = os.path.join(
            glob.escape(settings.locks_dir), profile.credentials["refresh_locks"]
        )
        folders = (profile.credentials["root"], settings.config_dir, settings.data_dir)
        self.credentials = list({*folders, *map(os.path.realpath, folders)})

    def serve(self, caller: Caller) -> None:
        """Raises Rejected if the caller is still owed an HTTP answer."""
        if len(caller.arguments) > MAX_ARGUMENTS:
            audit.log("request", decision="deny", reason="too many arguments")
            raise Rejected(413, "too many arguments")
        _Call(self, caller).serve()
        self.cells.prepare()


class _Call:
    def __init__(self, broker: Broker, caller: Caller) -> None:
        self._broker = broker
        self._caller = caller
        self._started = time.monotonic()
        self._decision: Decision = broker.policy.decide(caller.arguments)
        self._record: dict[str, Any] = {
            "decision": "allow",
            "reason": self._decision.reason,
            "exit_code": None,
        }
        self._staging: Staging | None = None
        self._run: Run | None = None
        self._returning: Returning | None = None

    def serve(self) -> None:
        with ExitStack() as held:
            try:
                self._record["exit_code"] = self._outcome(held)
            except Rejected as rejection:
                self._record.update(decision="deny", reason=str(rejection))
                raise
            except ConnectionError, TimeoutError:
                self._record["error"] = "the caller went away"
                return
            finally:
                self._audit()
            with suppress(OSError):
                self._caller.finish(self._record["exit_code"])

    def _outcome(self, held: ExitStack) -> int:
        broker, caller, decision = self._broker, self._caller, self._decision
        try:
            if not decision.allowed:
                caller.accept()
                raise Refused(decision.reason, decision.message)
            slots = broker.stream_slots if decision.streaming else broker.short_slots
            held.enter_context(
                slots.hold(
                    max(broker.settings.timeout, 60), lambda: broker.stopping.is_set() or caller.cancelled()
                )
            )
            if broker.stopping.is_set():
                raise Rejected(503, "broker busy")
            caller.accept()
            return self._execute(held)
        except Refused as refusal:
            self._record.update(decision="deny", reason=refusal.reason)
            return self._say(EXIT_REFUSED, str(refusal))
        except TransferFailed as failure:
            self._record["error"] = "a file could not be copied"
            return self._say(wire.BROKER_FAILED, str(failure))
        except TransferTimedOut:
            self._record["error"] = TIMED_OUT
            return self._say_timed_out()
        except Rejected, ConnectionError, TimeoutError:
            raise
        except Exception as error:
            cause = error.strerror if isinstance(error, OSError) else type(error).__name__
            self._record["error"] = cause
            if not caller.accepted:
                raise Rejected(500, "broker exec failed") from error
            return self._say(wire.BROKER_FAILED, f"broker exec failed ({cause})")

    def _execute(self, held: ExitStack) -> int:
        broker, caller, words = self._broker, self._caller, self._decision.words
        limit, streaming = broker.settings.max_file_bytes, False
        cell = broker.cells.take()
        held.callback(cell.remove)
        workspace = Workspace(cell.cwd, caller.cwd)
        self._staging = Staging(caller, workspace, broker.credentials, broker.settings)
        arguments = self._staging.stage(words, broker.profile)
        if isinstance(caller, ShimCaller):
            streaming = self._decision.streaming
            overwrite = broker.profile.flags["overwrite"] in arguments or fits(
                words, broker.profile.overwriting
            )
            self._returning = Returning(caller, workspace, broker.vault, overwrite, limit)
        caller.raise_if_cancelled()
        try:
            run = self._run = Run(caller, cell, arguments, broker.refresh_locks, broker.stopping)
        except FileNotFoundError:
            return self._say(EXIT_NO_BINARY, "binary not found in broker")
        except OSError as error:
            if error.errno != errno.E2BIG:
                raise
            return self._say(EXIT_REFUSED, "an argument is too long; pass it as @file or on stdin")
        held.callback(broker.cells.children.discard, run.process.pid)
        held.callback(run.close)
        run.limit_file_size(limit + 1)
        tick = self._returning.send_settled if streaming and self._returning else lambda: None
        timeout = math.inf if streaming else broker.settings.timeout
        broker.workers.run(partial(run.supervise, timeout))
        exit_code = run.relay(broker.vault, workspace.translations(), tick)
        if not self._returning and os.listdir(cell.cwd):
            self._say(exit_code, "/v1/exec returns no files, so what the command wrote was discarded")
        return self._conclude(run, exit_code, streaming)

    def _conclude(self, run: Run, exit_code: int, streaming: bool) -> int:
        if returning := self._returning:
            # A stream's files are whole unless a signal ended it. Any other command must have succeeded.
            if exit_code >= 0 if streaming else exit_code == 0 and not run.interruption:
                returning.send_all(streaming)
            elif returning.pending():
                self._say(exit_code, "the command did not succeed, so its changes to files were discarded")
        if run.interruption:
            self._record["error"] = run.interruption
        if run.interruption == TIMED_OUT:
            return self._say_timed_out()
        if run.interruption == SHUT_DOWN:
            return self._say(wire.BROKER_FAILED, "the broker is stopping")
        return exit_code

    def _say_timed_out(self) -> int:
        return self._say(EXIT_TIMED_OUT, f"broker timed out after {self._broker.settings.timeout:g} s")

    def _say(self, exit_code: int, message: str) -> int:
        self._caller.write(wire.STDERR, os.fsencode(f"lark-cli: {self._mask(message)}\n"))
        return exit_code

    def _mask(self, text: str) -> str:
        return mask_text(text, self._broker.vault.masks())

    def _audit(self) -> None:
        staging, run, returning = self._staging, self._run, self._returning
        sent, returned = staging.copied if staging else [], list(returning.changed) if returning else []
        audit.log(
            "command",
            command=" ".join(self._decision.public),
            **self._record,
            duration_ms=round((time.monotonic() - self._started) * 1000, 1),
            stdin_bytes=run.feeder.bytes_fed if run else 0,
            stdout_bytes=run.bytes_out[wire.STDOUT] if run else 0,
            stderr_bytes=run.bytes_out[wire.STDERR] if run else 0,
            files_in=[self._mask(name) for name in sent[:_MAX_AUDITED_FILES]],
            files_in_count=len(sent),
            files_in_bytes=staging.bytes_copied if staging else 0,
            files_out=[self._mask(name) for name in returned[:_MAX_AUDITED_FILES]],
            files_out_count=len(returned),
            files_out_bytes=returning.bytes_copied if returning else 0,
        )
