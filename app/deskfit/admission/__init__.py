"""The webhooks' decisions, without HTTP."""
