"""A first config, proposed from the start of a file. The one place that guesses, and it writes every guess down."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from streamdetect.cli.proposal.draft import Draft
from streamdetect.cli.proposal.general import propose_general
from streamdetect.cli.proposal.presets import propose_preset
from streamdetect.cli.proposal.sample import read_sample
from streamdetect.cli.proposal.sensitive import drop_misleading, hide_sensitive


def propose(path: Path, name: str, labels: Collection[str] = (), others: Sequence[Path] = ()) -> Draft:
    """`name` is what to call the file; `labels` are fields to keep out, whatever their names.

    The `others` are scanned with it. They matter only to a preset, which serves several kinds of log at once.
    """
    sample = read_sample(path, name)
    draft = Draft(f"Proposed from {sample.events:,} events at the start of {Path(name).name}. Check each guess.")
    stem = re.sub(r"[^a-z0-9]+", "-", Path(name).name.split(".")[0].lower()).strip("-")
    draft.setting("name", stem[:40] or "events")
    if sample.line_format:
        draft.setting("format", sample.line_format)
    if propose_preset(draft, sample, others):
        return draft
    fields = []
    for field in hide_sensitive(draft, sample.fields):
        if field.is_label or field.name in labels:
            draft.leave_out(field.name, "labels")
            if field.name not in labels and field.resembles:
                draft.doubtful.add(field.name)
        else:
            fields.append(field)
    propose_general(draft, fields, name)
    for column in sample.unnamed:
        draft.leave_out(column, "names that are repeated, or that a config cannot hold")
        draft.doubtful.add(column)
    if units := {field.name: field.unit for field in fields if field.unit}:
        draft.setting("units", units, "values such as 4.8 s or 1.2 K are converted to these")
    if sample.decimal:
        draft.setting("decimal", sample.decimal, "a guess: 1,234 or 1.234 could be read either way")
    drop_misleading(draft, sample.fields)
    return draft
