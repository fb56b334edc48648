from gfbacktest.diagnostics import Diagnostic, Severity, render_warnings


def make_diagnostic(subject, code="data.jump", severity=Severity.NOTICE, **values):
    return Diagnostic(code, severity, subject, "saw {text}", {"text": "a jump"} | values)


def test_a_stored_diagnostic_keeps_braces_in_its_values():
    diagnostic = make_diagnostic("A", text="{0} {text.__class__}")
    restored = Diagnostic.from_dict(diagnostic.to_dict())
    assert restored == diagnostic
    assert restored.message == "saw {0} {text.__class__}"


def test_like_diagnostics_share_a_line_and_severe_ones_come_first():
    diagnostics = [*map(make_diagnostic, "ABCDEF"), make_diagnostic("", "ruin.zero", Severity.RUIN)]
    assert render_warnings(diagnostics) == [
        "saw a jump.",
        "A: saw a jump. Likewise B, C, D and 2 more.",
    ]


def test_only_minor_lines_are_omitted():
    severe = [make_diagnostic("A", severity=Severity.WARNING, text=text) for text in "xyz"]
    lines = render_warnings([make_diagnostic("B"), *severe], max_line_count=1)
    assert lines == ["A: saw x.", "A: saw y.", "A: saw z.", "and 1 less severe warnings."]
