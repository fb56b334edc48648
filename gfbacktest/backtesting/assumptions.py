"""The open assumptions of a run. A favourable verdict must not rest on any of them.

Each is a diagnostic with the topic "assumption", whose subject is a strategy, or "" for the whole
run, and whose message says what settles it.
"""

from dataclasses import replace

from gfbacktest.audit.auditor import Auditor, AuditRecord
from gfbacktest.backtesting.context import RunContext
from gfbacktest.data.leads import Lead
from gfbacktest.diagnostics import Diagnostic, Severity
from gfbacktest.errors import format_option


def make_closing_time_assumption(strategy: str, lead: Lead) -> Diagnostic:
    template = (
        "{leader} correlates {correlation:.2f} with the next return of {target}, and may close "
        "later in the day; state their closing times with {closes}, or give {lag}"
    )
    values = {
        "leader": lead.leader,
        "target": lead.target,
        "correlation": lead.correlation,
        "closes": format_option("closes"),
        "lag": format_option("lag", 1),
    }
    return Diagnostic("assumption.closing_time", Severity.WARNING, strategy, template, values)


def list_audit_records(context: RunContext, auditor: Auditor) -> list[AuditRecord]:
    """Return the auditor's records, with those of parts under the name of their strategy."""
    owners = {part.name: s.name for s in context.strategies for part in s.list_nodes()}
    return [replace(record, strategy=owners[record.strategy]) for record in auditor.records]


def collect_diagnostics(
    context: RunContext, audit: list[AuditRecord], diagnostics: list[Diagnostic]
) -> list[Diagnostic]:
    """Return `diagnostics` with those of the audit and the open assumptions, without repeats."""
    settings, codes = context.settings, {diagnostic.code for diagnostic in diagnostics}
    diagnostics = [
        replace(diagnostic, code="assumption.survivors", subject="")
        if diagnostic.code == "data.survivors_only"
        else diagnostic
        for diagnostic in diagnostics
    ]
    is_rate_unstated = settings.risk_free == 0 and "risk_free" not in settings.explicit
    if is_rate_unstated or "rate.late_start" in codes:
        template = "cash earns and leverage costs 0%, as no rate is known; state it with {option}"
        values = {"option": format_option("risk_free")}
        diagnostics.append(Diagnostic("assumption.cash_rate", Severity.INFO, "", template, values))
    for record in audit:
        if record.unaudited:
            template = (
                "not audited: {reason}. Import the series with `data import`, and read it from "
                "`market`"
            )
            code, values = "audit.unaudited", {"reason": record.unaudited}
            diagnostics += [
                Diagnostic(code, Severity.NOT_AUDITED, record.strategy, template, values)
            ]
        if record.uses_price_levels:
            template = (
                "`{function}` depends on the level of adjusted prices or of share volume, which "
                "reveals later splits and dividends; use ratios, such as to the close; or import "
                "the traded price as a field, and read market.fields; or import a level "
                "that is not traded as an indicator"
            )
            code, values = "assumption.price_level", {"function": record.function}
            diagnostics += [Diagnostic(code, Severity.WARNING, record.strategy, template, values)]
    return list(dict.fromkeys(diagnostics))
