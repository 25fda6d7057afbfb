"""The sandbox, against a listener and files of the test's own. Every runaway here is bounded."""

import os
import pickle
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from autoeval.sandbox import runtimes
from autoeval.sandbox.bubblewrap import Limits
from autoeval.sandbox.isolation import NoSandbox, run_sandboxed
from autoeval.sandbox.pages import render_page
from autoeval.sandbox.running import Job, Outcome, run_program
from tests.support import needs

MB = 2**20
START = "import json, os, sys\nos.write(json.load(sys.stdin)['report'], b'started\\n')\n"


@pytest.fixture(autouse=True)
def _bubblewrap():
    needs("bwrap")


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


def reached(listener):
    try:
        listener.accept()[0].close()
    except BlockingIOError:
        return False
    return True


def inside(code, **limits):
    python = runtimes.python()
    command = [str(python.command), "-S", "-u", "-c", START + code]
    return run_sandboxed(command, [python], {}, Limits(**limits))


def outside(code):
    return subprocess.run([sys.executable, "-S", "-c", code], capture_output=True, check=True)


def test_code_cannot_reach_a_listener(listener):
    code = f"import socket; socket.create_connection({listener.getsockname()})"
    assert b"ConnectionRefusedError" in inside(code).output
    assert not reached(listener)
    outside(code)
    assert reached(listener)


def test_code_cannot_read_or_write_the_users_files(tmp_path):
    (secret := tmp_path / "secret").write_text("private")
    code = f"file = open({str(secret)!r}, 'r+'); print(file.read()); file.write('!'); file.close()"
    assert b"FileNotFoundError" in inside(code).output
    assert secret.read_text() == "private"
    assert outside(code).stdout == b"private\n"
    assert secret.read_text() == "private!"


def test_the_home_the_project_and_the_installed_packages_are_not_there():
    paths = [str(Path.home()), __file__, pytest.__file__]
    code = f"import os; print([os.path.exists(path) for path in {paths}])"
    assert outside(code).stdout == b"[True, True, True]\n"
    assert inside(code).output == b"[False, False, False]\n"


def test_a_project_within_the_systems_folders_is_hidden(monkeypatch):
    code = "print(len(os.listdir('/usr/share/doc')))"
    assert int(inside(code).output) > 0
    monkeypatch.chdir("/usr/share/doc")
    assert int(inside(code).output) == 0


def test_code_sees_none_of_the_environment(monkeypatch):
    monkeypatch.setenv("PLANTED_BY_THE_TEST", "private")
    code = "import os; print(os.environ)"
    assert b"private" in outside(code).stdout
    # The sandbox's first process is a copy of bwrap, with whatever environment that was given.
    seen = inside(f"{code}; print(open('/proc/1/environ').read())").output
    assert b"HOME" in seen
    assert b"private" not in seen


def test_one_process_cannot_take_more_memory():
    code = f"kept = b'x' * {150 * MB}"
    assert inside(code).status == 0
    assert b"MemoryError" in inside(code, memory=100 * MB).output


def test_processes_cannot_take_more_memory_together():
    code = f"import time; os.fork(); os.fork(); kept = b'x' * {40 * MB}; time.sleep(3)"
    assert inside(code, memory=100 * MB).cap == "memory"


def test_memory_cannot_be_held_outside_a_process():
    code = """
import ctypes, os
if ctypes.CDLL(None, use_errno=True).memfd_create(b"held", 0) < 0:
    raise SystemExit(os.strerror(ctypes.get_errno()))
"""
    outside(code)
    assert b"not implemented" in inside(code).output


def test_output_is_capped():
    finished = inside("for _ in range(20_000): print('x' * 1000)", output=MB)
    assert (finished.cap, len(finished.output)) == ("output", MB)


def test_processes_are_capped_even_for_root():
    code = """
import time
for count in range(40):
    try:
        os.fork() or (time.sleep(3), os._exit(0))
    except BlockingIOError:
        break
print(count)
"""
    assert int(inside(code).output) == 39
    assert 4 < int(inside(code, tasks=10).output) < 10


def test_the_disk_is_capped_and_the_rest_is_read_only():
    code = f"""
for folder in '/tmp', '/dev/shm', '/', '/dev', '/usr/lib':
    try:
        with open(folder + '/planted-by-the-test', 'wb') as file:
            file.write(bytes({2 * MB}))
    except OSError as error:
        print(error.strerror)
"""
    expected = ["No space left on device"] * 2 + ["Read-only file system"] * 3
    assert inside(code, disk=2 * MB).output.decode().splitlines() == expected


@pytest.mark.parametrize(
    "code", ["import time\nwhile time.process_time() < 20: pass", "import time; time.sleep(20)"]
)
def test_a_loop_or_a_sleep_is_cut_off(code):
    assert run_program(Job("python", code), Limits(seconds=0.3)) == Outcome(False, capped=True)


def test_waiting_for_a_busy_cpu_is_not_the_codes_time():
    core = min(os.sched_getaffinity(0))
    work = "import os, time\nos.sched_setaffinity(0, [{}])\nwhile time.process_time() < {}: pass"
    # Linux may share a core out by session, which would give three rivals in one only half of it.
    rival_work = [sys.executable, "-S", "-c", work.format(core, 2)]
    rivals = [subprocess.Popen(rival_work, start_new_session=True) for _ in "abc"]
    try:
        started = time.monotonic()
        finished = inside(work.format(core, 0.3), seconds=0.5)
        assert time.monotonic() - started > 0.5
        assert (finished.status, finished.cap) == (0, None)
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()


@pytest.mark.parametrize("end", ["pass", "time.sleep(20)"])
def test_no_process_outlives_its_sandbox(end):
    mark = f"planted-{os.getpid()}-{time.time_ns()}"
    inside(f"import time; os.fork() or (os.setsid(), time.sleep(20)); {end} # {mark}", seconds=0.2)

    def alive():
        search = ["grep", "-sl", f"[p]{mark[1:]}", *Path("/proc").glob("[0-9]*/cmdline")]
        return subprocess.run(search, capture_output=True).stdout

    deadline = time.monotonic() + 5
    while alive():
        assert time.monotonic() < deadline


def test_a_page_reaches_no_listener_and_no_file(listener, tmp_path):
    needs("chromium")
    (script := tmp_path / "secret.js").write_text("throw new Error('read')")
    address = "127.0.0.1:{1}".format(*listener.getsockname())
    # A WebSocket is not among the requests that the renderer's driver refuses.
    page = f"""<script src="{script.as_uri()}"></script>
        <script>new WebSocket("ws://{address}"); fetch("http://{address}").catch(Date)</script>"""
    render = render_page(page)
    assert (render.errors, render.lacking, reached(listener)) == (0, True, False)

    from playwright.sync_api import sync_playwright

    (path := tmp_path / "page.html").write_text(page)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        with (tab := browser.new_page()).expect_event("pageerror"):
            tab.goto(path.as_uri())
        listener.settimeout(20)
        assert reached(listener)


def test_a_sandbox_that_is_missing_or_broken_refuses(tmp_path, monkeypatch):
    job = Job("python", f"open({str(tmp_path / 'ran')!r}, 'w')")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        with pytest.raises(NoSandbox, match=r"no `bwrap` on PATH.*apt install bubblewrap"):
            run_program(job)
    gone = runtimes.python()._replace(mounts=((Path("/planted-by-the-test"), Path("/opt/x")),))
    monkeypatch.setattr(runtimes, "python", lambda: gone)
    with pytest.raises(NoSandbox, match=r"bwrap: .*planted-by-the-test") as raised:
        run_program(job)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
    assert not (tmp_path / "ran").exists()
