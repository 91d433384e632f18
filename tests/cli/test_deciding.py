"""What an approver and an on-call engineer type."""

from pathlib import Path

import pytest


def test_a_proposal_is_listed_in_full_and_paid_once_approved(shop, db, monkeypatch):
    monkeypatch.setenv("HANDRAIL_DB", db)
    run_id, proposal = shop.propose("A")
    [listed] = shop.json("approvals")
    assert (listed["id"], listed["run_id"], listed["status"]) == (proposal, run_id, "proposed")
    assert (listed["command"], listed["arguments"]) == ("refund", {"order": "A", "amount": "250.00"})
    assert shop("approve", proposal, "--as", "lee").code == 1
    assert shop("approve", proposal, "--as", "dana", "--digest", "1:other").code == 1
    assert "No worker is up" in shop("approve", proposal, "--as", "dana", "--digest", listed["digest"]).ok().out
    late = shop("reject", proposal, "--as", "dana")
    assert (late.code, "dana already approved" in late.err) == (1, True)
    shop.work()
    assert shop.lines("paid") == ["A 250.00"]
    assert shop.json("show", proposal)["result"] == ["re_A"]


def test_an_edit_is_a_new_proposal_that_its_editor_cannot_approve(shop):
    _, proposal = shop.propose("A")
    edited = shop.json("approve", proposal, "--as", "dana", "--edit", '{"amount": 9999.10}')["approval"]
    assert (edited["status"], edited["replaces"]) == ("proposed", proposal)
    assert shop("approve", edited["id"], "--as", "dana").code == 1
    shop.work()
    assert shop.lines("paid") == []


def test_like_proposals_are_shown_and_decided_together(shop):
    _, first, *_ = shop.propose("A", "B", "C")
    shop("reject", first, "--as", "dana", "--reason", "not ours").ok()
    inbox = shop("approvals").ok()
    assert all(f'"order": "{order}"' in inbox.out for order in "BC")
    assert "2 proposals, decided together" in shop.paste(inbox, USER="dana").ok().out
    shop.work()
    assert sorted(shop.lines("paid")) == ["B 250.00", "C 250.00"]


def test_an_approver_who_loses_the_role_before_sending_pays_nothing(shop):
    run_id, proposal = shop.propose("A")
    shop("approve", proposal, "--as", "dana").ok()
    shop("users", "remove", "dana", "--role", "finance").ok()
    assert [(user["name"], user["roles"]) for user in shop.json("users")] == [("dana", [])]
    shop.work()
    assert shop.lines("paid") == []
    assert "finance" in shop.json("show", run_id)["stop"]["message"]


def test_status_offers_the_command_that_raises_an_expired_proposal_again(shop):
    first = shop.run("thank")
    shop.work()
    [item] = shop.json("status")
    assert (item["kind"], item["action"]) == ("expired", f"handrail retry {first['id']}")
    shop.paste(shop("status"))
    retried = shop.json("show", shop.json("runs")[0]["id"])
    assert (retried["retry_of"], [command["command"] for command in retried["commands"]]) == (first["id"], ["tip"])
    assert shop.lines("paid") == []


def test_a_switch_holds_commands_and_status_offers_its_release(shop):
    assert shop.run("total", items=["a"])["status"] == "completed"
    shop("switch", "off", "commands", "--as", "sam", "--reason", "provider incident").ok()
    assert shop.run("total", items=["a"])["status"] == "completed"
    assert shop.run("make_good", orders=["A"], amount=5)["status"] == "held"
    status = shop("status").ok()
    assert "sam switched off commands: provider incident" in status.out
    assert shop.lines("paid") == []
    shop.paste(status).ok()
    shop.work()
    assert (shop.lines("paid"), shop.json("switch"), shop.json("status")) == (["A 5"], [], [])


def test_a_switch_on_a_name_that_the_app_lacks_is_pointed_out(shop):
    shop("migrate").ok()
    assert "has no tool refnud. It has: price, refund" in shop("switch", "off", "tool:refnud").ok().err
    assert shop("switch", "off", "tool:refund").ok().err == ""


def test_a_broken_deploy_does_not_stop_a_switch(shop, monkeypatch):
    shop("migrate").ok()
    Path("broken.py").write_text("import absent_module\n")
    monkeypatch.setenv("HANDRAIL_APP", "broken.py")
    shop("switch", "off", "tool:refund", "--db", "handrail.db").ok()
    assert [off["target"] for off in shop.json("switch", "--db", "handrail.db")] == ["tool:refund"]


def test_an_unknown_outcome_is_settled_by_hand_and_never_sent_again(shop):
    Path("drop-replies").touch()
    run = shop.run("make_good", orders=["A"], amount=5)
    [unknown] = shop.json("reconcile")
    assert (run["status"], unknown["status"]) == ("reconciliation_required", "unknown")
    early = shop("reconcile", unknown["id"], "--not-done", "--evidence", "not in the dashboard")
    assert (early.code, "may still show up" in early.err) == (1, True)
    shop.paste(shop("reconcile", unknown["id"], "--done", "--evidence", "in the dashboard", "--result", "re_7").ok())
    shown = shop("show", run["id"]).ok().out
    assert "completed" in shown and "in the dashboard" in shown and "re_7" in shown
    assert shop.lines("paid") == ["A 5"]


@pytest.mark.parametrize("words", [["status"], ["switch", "off", "commands"], ["approve", "cmd_1"]], ids=" ".join)
def test_a_mistyped_database_is_not_taken_for_a_quiet_one(shop, words):
    result = shop(*words, "--db", "typo.db")
    assert (result.code, "There is no database" in result.err) == (1, True)
    assert not Path("typo.db").exists()
