"""Training an encoder toward the teacher's codes, the objective, or true codes."""
