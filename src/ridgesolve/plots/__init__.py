"""Drawing, through matplotlib. Each function takes plain arrays and `ax`, and returns the axes."""
