from tests.support.work_actors import work

__all__ = ["work"]
