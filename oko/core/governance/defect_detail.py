"""A defect with everything that is recorded about it."""

from attrs import frozen

from oko.core.delivery.records import DeliveryRecord
from oko.core.governance.defects import Defect, DefectNote
from oko.core.governance.standing import ScorecardEntry


@frozen(kw_only=True)
class DefectDetail(Defect):
    holders: list[str]
    notes: list[DefectNote]
    marks: list[ScorecardEntry]
    interventions: list[DeliveryRecord]
