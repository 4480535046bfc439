"""Helpers that several test modules share with test_resume.py."""


def resume_session(oko, target, *argv, **options):
    return oko.register_for_cleanup(oko.get_json("sessions", "resume", target, *argv, **options))
