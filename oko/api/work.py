"""The `work` namespace."""

from oko.api.progress import ProgressOperations
from oko.api.work_checkout import WorkCheckoutOperations
from oko.api.work_checks import WorkChecksOperations
from oko.api.work_list import WorkListOperations
from oko.api.work_merge import WorkMergeOperations
from oko.api.work_start import WorkStartOperations
from oko.api.work_trust import WorkTrustOperations


class Work[T](
    ProgressOperations[T],
    WorkCheckoutOperations[T],
    WorkChecksOperations[T],
    WorkListOperations[T],
    WorkMergeOperations[T],
    WorkStartOperations[T],
    WorkTrustOperations[T],
):
    """Each base class has its own handler class."""
