"""`oko team up` and `oko team down`."""

TEAM_CONFIG = """
[agents.parser]
harness = "demo"
role = "executor"
worktree = true
text = "Read the grammar"

[agents.lead]
harness = "demo"
role = "supervisor"
"""


def start_team(oko, *args, **options):
    reply = oko.get_json("team", "up", *args, **options)
    return {agent["name"]: oko.register_for_cleanup(agent) for agent in reply["started"]}


def test_up_starts_only_the_missing_agents_and_down_ends_only_this_projects(oko, project):
    project.commit_files({".oko.toml": TEAM_CONFIG})
    assert "is not trusted yet" in oko.run_expecting_error("team", "up")
    assert "demo --text 'Read the grammar'" in oko.get_output("trust")

    agents = start_team(oko)

    assert agents["parser"]["worktree"] == str(project.get_worktree("parser"))
    assert oko.read_demo_texts(agents["parser"]["session"])[0].endswith("Read the grammar")
    oko.get_output("end", "lead")
    (supervisor_agent,) = start_team(oko, cwd=agents["parser"]["worktree"]).values()
    assert oko.get_json("sessions", "role", "show", "parser")["supervisor"] == supervisor_agent["session"]

    (oko.home / "other.toml").write_text(TEAM_CONFIG)
    assert oko.get_json("team", "down", oko.home / "other.toml")["ended"] == []
    assert "already named lead" in oko.run_expecting_error("team", "up", oko.home / "other.toml")
    assert [agent["name"] for agent in oko.get_json("team", "down")["ended"]] == ["parser", "lead"]
    assert project.list_worktrees() == ["parser"]
