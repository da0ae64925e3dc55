"""Adapters for workflow engines. They sit on the public API, and the core imports none of them."""
