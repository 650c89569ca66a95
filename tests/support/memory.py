"""Tests of oversized input run in a child, so that a broken limit cannot exhaust the machine."""

import functools
import multiprocessing
import resource
import traceback

import psutil
import pytest

HEADROOM = 2**30
"""How many bytes the child may map beyond what it inherits."""


def memory_capped(test):
    """Decorate a synchronous test. It is forked, so its fixtures and parameters work as usual."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        forking = multiprocessing.get_context("fork")
        reader, writer = forking.Pipe(duplex=False)
        child = forking.Process(target=_report, args=(lambda: test(*args, **kwargs), writer))
        child.start()
        writer.close()
        try:
            failure = reader.recv()
        except EOFError:
            failure = "the child died without a verdict"
        finally:
            child.kill()
            child.join()
            reader.close()
        if failure:
            pytest.fail(failure, pytrace=False)

    return run


def _report(test, writer):
    cap = psutil.Process().memory_info().vms + HEADROOM
    _, hard = resource.getrlimit(resource.RLIMIT_AS)
    if hard != resource.RLIM_INFINITY:
        cap = min(cap, hard)
    resource.setrlimit(resource.RLIMIT_AS, (cap, hard))
    try:
        test()
    except BaseException:  # pytest's own failures are not `Exception`s.
        writer.send(traceback.format_exc())
    else:
        writer.send("")
