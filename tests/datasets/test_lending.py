import subprocess
import sys

SCRIPT = """
import atexit, threading, time, weakref
from pathlib import Path

# Registered first, and so run last.
atexit.register(lambda: print([each() is None for each in held]))

from pyarrow import csv
from rollick.datasets import reading

def hold(seconds, thing):
    exiting.wait()
    time.sleep(seconds)

def open_and_hold_on(file, read, parse, convert, open_csv=csv.open_csv):
    for seconds, thing in ((0.1, file), (0.2, parse.invalid_row_handler)):
        held.append(weakref.ref(thing))
        threading.Thread(target=hold, args=(seconds, thing), daemon=True).start()
    return open_csv(file, read, parse, convert)

held, exiting, csv.open_csv = [], threading.Event(), open_and_hold_on
Path("log.csv").write_text("observation,action,reward\\n" + "1,0,1\\n2,1,0\\n" * 10)
reading.read("log.csv", None)
atexit.register(exiting.set)
"""


def test_the_exit_waits_until_a_slow_thread_has_dropped_what_it_was_lent():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, "[True, True]"), done.stderr
