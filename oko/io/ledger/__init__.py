"""The ledger: a SQLite file, or a PostgreSQL database that machines share.

Both run the same statements through their native drivers: importing a database toolkit would exceed
a hook's time budget.
"""
