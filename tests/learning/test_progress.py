import threading

from gfbacktest import progress


def test_a_single_long_fit_logs_its_status(monkeypatch):
    lines, is_logged = [], threading.Event()

    def record_line(line, err):
        lines.append(line)
        if "epoch" in line:
            is_logged.set()

    monkeypatch.setattr("click.echo", record_line)
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(progress, "REFRESH_SECONDS", 0.01)
    with progress.show_progress() as update:
        update(0, 1)
        progress.set_status("fold 2 of 5, epoch 3 of 12")
        assert is_logged.wait(60)
    assert lines[0] == "Fits to make: 1."
    assert lines[-1].startswith("0 of 1 fits; ")
    assert lines[-1].endswith(" elapsed. fold 2 of 5, epoch 3 of 12")


def test_short_work_shows_nothing_under_a_delay(capsys):
    with progress.show_progress(delay_seconds=3600) as update:
        update(0, 2)
        update(1, 2)
    assert capsys.readouterr().err == ""
