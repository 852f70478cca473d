"""What proposes question-answer pairs. `policy.py` says what each kind decides for itself."""
