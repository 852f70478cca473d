"""What proposes question-answer pairs."""
