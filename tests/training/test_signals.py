import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from rollick.training.signals import Signalled, Signals


def test_a_run_on_another_thread_hears_what_the_main_thread_does():
    own = Signals()
    with Signals(), ThreadPoolExecutor(1) as thread:
        thread.submit(own.__enter__).result()
        assert not own.has_come()
        signal.raise_signal(signal.SIGTERM)
        assert own.has_come()
        with pytest.raises(Signalled) as stop:
            own.deliver()
    assert stop.value.code == 128 + signal.SIGTERM
