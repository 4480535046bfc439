"""Who may use the web ports: the token, tickets, and the devices that are signed in."""
