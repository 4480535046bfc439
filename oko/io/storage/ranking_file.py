"""Reads `attention.json`. The thin CLI imports this."""

import json
import os

from oko.core.attention import RANKING_FORMAT
from oko.core.errors import Refusal
from oko.io.system.home import Home


def get_ranking_path(home: Home) -> str:
    return os.path.abspath(os.environ.get("OKO_ATTENTION") or home.get_path("attention.json"))


def load_ranking(path: str) -> dict[str, object]:
    try:
        with open(path, "rb") as file:
            ranking = json.load(file)
    except FileNotFoundError:
        raise Refusal(
            f"no model policy pass has ranked the agents yet ({path} does not exist); "
            "`oko sessions policy run` runs one"
        ) from None
    except OSError as error:
        raise Refusal(f"{path} cannot be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{path} is not an attention ranking: {error}") from error
    if not isinstance(ranking, dict) or not isinstance(ranking.get("agents"), list):
        raise Refusal(f"the kept attention ranking has no agents list: {json.dumps(ranking):.500}")
    if (version := ranking.get("version", RANKING_FORMAT)) != RANKING_FORMAT:
        raise Refusal(
            f"{path} is not an attention ranking: it has format {version!r:.20}, and this Oko reads "
            f"{RANKING_FORMAT}; `oko sessions policy run` rewrites it"
        )
    if not all(isinstance(ranking.get(key) or [], list) for key in ("unread", "activityUnread")):
        raise Refusal(f"{path} is not an attention ranking: `unread` or `activityUnread` is not a list")
    for agent in ranking["agents"]:
        signs = agent.get("signs") if isinstance(agent, dict) else None
        if not isinstance(signs, list) or not all(isinstance(sign, dict) for sign in signs):
            raise Refusal(f"{path} is not an attention ranking: an agent has no list of signs")
    return ranking
