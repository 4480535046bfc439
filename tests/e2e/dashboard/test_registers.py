"""Defects, standing, rules, rulings and the fleet."""

from playwright.sync_api import expect

from tests.support.dashboard.views import INJECTED_MARKUP, activate_by_keyboard, check_view
from tests.support.governance.fleet import GitRepository, Team
from tests.support.ledger.ledgers import Ledger
from tests.support.postgres import Cluster


def test_a_defect_is_recorded_refused_noted_and_closed(oko, tab):
    oko.start_team("a")
    tab.open(oko, "/defects")
    activate_by_keyboard(tab, tab.get_button("Record a defect"))
    tab.get_by_label("Title").fill(INJECTED_MARKUP)
    tab.get_by_label("Evidence").fill("x" * 100_001)
    tab.get_button("Record", exact=True).click()
    expect(tab.get_by_role("dialog")).to_contain_text("100,000")
    tab.get_by_label("Evidence").fill("make exits 2")
    tab.keyboard.press("Escape")
    expect(tab.locator("dialog")).to_have_count(0)
    tab.get_button("Record a defect").click()
    tab.get_button("Record", exact=True).click()

    expect(tab.get_by_role("heading", level=1)).to_have_text(INJECTED_MARKUP)
    tab.get_button("Owner: nobody").click()
    tab.get_by_role("menuitemradio", name="a", exact=True).click()
    expect(tab.get_button("Owner: a")).to_be_visible()
    tab.get_button("Close").click()
    tab.get_by_label("Reason").fill("It was the cache.")
    tab.keyboard.press("Enter")

    expect(tab.get_region("History")).to_contain_text("It was the cache.")
    expect(tab.get_region("History").get_by_role("link")).to_have_text(["a"])
    expect(tab.locator("dialog")).to_have_count(0)
    check_view(tab)
    defect = oko.call("defects.show", id="D1")
    assert (defect["state"], defect["evidence"], defect["recordedBy"]) == (
        "closed",
        "make exits 2",
        "operator",
    )
    tab.navigate_to("/defects?state=closed")
    expect(tab.get_row(INJECTED_MARKUP)).to_contain_text("closed")
    check_view(tab)


def test_a_contested_charge_is_resolved_in_the_standing_view(oko, tab):
    team = Team(oko)
    GitRepository(oko).create_contested_error(team)
    tab.open(oko, "/standing")
    expect(tab.get_region("To be decided")).to_contain_text("x.c:1")
    check_view(tab)

    tab.get_button("Charge a").click()

    expect(tab.get_row("a")).to_contain_text("−1")
    expect(tab.get_region("To be decided")).to_have_count(0)


def test_rules_and_rulings_are_displayed_verbatim_and_a_rule_is_withdrawn(oko, tab):
    ledger = Ledger(oko)
    ledger.create_rule(f"Never {INJECTED_MARKUP}", cwd="/srv/app")
    oko.get_output(
        "rulings", "record", "--text", f"No {INJECTED_MARKUP}", "--subject", "no-ssh", "--by", "operator"
    )
    tab.open(oko, "/rules")

    expect(tab.locator(".quoted > .prose")).to_have_text(
        [f"Never {INJECTED_MARKUP}", f"No {INJECTED_MARKUP}"]
    )
    expect(tab.locator(".quoted .pill").first).to_have_text("/srv/app")
    check_view(tab)
    activate_by_keyboard(tab, tab.get_button("Withdraw…"))
    tab.get_button("Withdraw", exact=True).click()

    expect(tab.get_by_text("No standing rules")).to_be_visible()
    assert ledger.list_rules() == []


def test_withdrawing_a_rule_reports_its_duplicate_in_another_directory(oko, tab):
    ledger = Ledger(oko)
    for directory in ("/srv/one", "/srv/two"):
        ledger.create_rule(cwd=directory)
    tab.open(oko, "/rules")

    tab.get_button("Withdraw…").first.click()
    tab.get_button("Withdraw", exact=True).click()

    expect(tab.locator("#toasts")).to_contain_text("still stand elsewhere, as 1 rule")
    expect(tab.locator(".quoted")).to_have_count(1)


def test_the_fleet_shows_another_machines_agent_and_sign(oko, tab):
    with Cluster() as cluster, oko.create_peer("other") as other_oko:
        cluster.start()
        oko.env["OKO_DATABASE_URL"] = other_oko.env["OKO_DATABASE_URL"] = cluster.create_database()
        oko.start("near")
        other_oko.start("far")
        other_oko.send("far", "ask: make deploy")
        other_oko.wait_for_sign("far", "waiting on a dialog")
        other_oko.call("fleet.attention")

        tab.open(oko, "/fleet")

        expect(tab.get_region("Needs attention")).to_contain_text("make deploy")
        expect(tab.get_region("Machines").locator("tbody tr")).to_have_count(2)
        expect(tab.get_region("Agents")).to_contain_text("far")
        expect(tab.get_region("Agents").get_by_role("link")).to_have_text(["near"])
        check_view(tab)
