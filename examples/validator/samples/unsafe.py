import sqlite3
import subprocess


def find_user(db: sqlite3.Connection, name: str) -> object:
    return db.execute(f"SELECT * FROM users WHERE name = '{name}'").fetchone()


def archive(folder: str) -> None:
    subprocess.run("tar czf backup.tgz " + folder, shell=True, check=True)
