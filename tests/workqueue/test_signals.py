import signal
import subprocess
import sys

from workqueue import on_stop_signal


def test_inner_block_takes_the_signal_and_hands_the_next_back():
    outer, inner, before = [], [], signal.getsignal(signal.SIGTERM)
    with on_stop_signal(outer.append):
        with on_stop_signal(inner.append):
            signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGTERM)
    assert (inner, outer) == ([signal.SIGINT], [signal.SIGTERM])
    assert signal.getsignal(signal.SIGTERM) is before


def test_second_signal_ends_the_process():
    script = """
import signal, workqueue
with workqueue.on_stop_signal(print):
    signal.raise_signal(signal.SIGINT)
    signal.raise_signal(signal.SIGTERM)
"""
    result = subprocess.run([sys.executable, "-uc", script], capture_output=True, timeout=60)
    assert (result.stdout, result.returncode) == (b"2\n", 128 + signal.SIGTERM)
