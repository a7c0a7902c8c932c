import io
import logging

from relgraph.pipeline import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def started(stream, work):
    handler, logger = logging.StreamHandler(stream), logging.Logger("run")
    handler.name = "DefaultStreamHandler"
    logger.addHandler(handler)
    progress.show_progress(logger, work)

    def run_job(number):
        fields = {"event": "job_info", "jobid": number, "rule_msg": f"step {number}"}
        logger.info("Rule", extra=fields)
        logger.info("Finished", extra={"event": "job_finished", "job_id": number})

    return logger, run_job


def test_a_terminal_gets_one_line_with_the_time_left_and_errors_below_it(monkeypatch):
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    now, stream = 0, Terminal()
    logger, run_job = started(stream, {1: 10, 2: 30})
    now = 20
    run_job(1)
    assert "\n" not in stream.getvalue()
    assert "00:20 gone, about 01:00 left. 1 of 2 jobs" in stream.getvalue().split("\r")[-1]
    logger.error("Error in rule")
    assert stream.getvalue().endswith(" \rError in rule\n")
    run_job(2)
    assert stream.getvalue().endswith(" \r")


def test_a_file_gets_few_lines_however_long_the_run(monkeypatch):
    monkeypatch.setattr(progress.time, "monotonic", lambda: now)
    now, stream = 0, io.StringIO()
    run_job = started(stream, dict.fromkeys(range(10_000), 1))[1]
    for now in range(0, 100_000, 10):
        run_job(now // 10)
    assert 10 < stream.getvalue().count("\n") < 40 and "\r" not in stream.getvalue()
