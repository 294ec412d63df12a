"""What runs wait for, and what resolves it: approvals, questions, events and the passing of time."""
