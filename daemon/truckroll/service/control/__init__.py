"""How the daemon is controlled from outside: reloads, the election of a leader, and systemd."""
