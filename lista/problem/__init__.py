"""What is solved: an operator, a penalty, and the certificate of any codes for them."""
