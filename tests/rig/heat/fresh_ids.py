"""Makes a new Heat database never use an id twice, as MySQL's does. Heat deletes some rows twice, by their ids."""

import os
import sqlite3
import sys

path = sys.argv[1]
statements = list(sqlite3.connect(path).iterdump())
os.remove(path)
with sqlite3.connect(path) as database:
    for statement in statements:
        if "\tid INTEGER" in statement:
            statement = statement.replace("PRIMARY KEY (id)", "PRIMARY KEY (id AUTOINCREMENT)")
        database.execute(statement)
