"""What a person does with a parked run: decides its approvals, or checks it against new code."""
