"""The inputs of the policy pass, and the actors that consume its ranking."""
