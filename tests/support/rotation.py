"""Database logins whose secrets are in files, and change."""

import os
from uuid import uuid4

from sqlalchemy.engine import make_url


class RotatedRole:
    """A PostgreSQL role whose password is mounted as Kubernetes mounts a secret."""

    def __init__(self, folder, database):
        self.name, self._database, self.passwords = f"role_{uuid4().hex}", database, []
        self._mount = folder / self.name
        self._mount.mkdir()
        self.file = self._mount / "password"
        self.file.symlink_to("..data/password")
        database.run(f"CREATE ROLE {self.name} LOGIN SUPERUSER")
        self.rotate()

    def url(self, database):
        direct = make_url(database.server.url(database.name))
        return f"postgresql://{self.name}:${{file:{self.name}/password}}@{direct.host}:{direct.port}/{database.name}"

    def rotate(self):
        self.passwords.append(f"{uuid4().hex}@/:%40 #")
        version = self._mount / f"..{len(self.passwords)}"
        version.mkdir()
        (version / "password").write_text(f"{self.passwords[-1]}\n")
        (self._mount / "..next").symlink_to(version.name)
        self._database.run(f"ALTER ROLE {self.name} PASSWORD '{self.passwords[-1]}'")
        (self._mount / "..next").replace(self._mount / "..data")

    def sessions(self):
        return {pid for (pid,) in self._database.run(f"SELECT pid FROM pg_stat_activity WHERE usename = '{self.name}'")}

    def is_shown_in(self, text):
        return any(password[:32] in text for password in self.passwords)


class RenderedLogin:
    """Each rotation is a new user, whose name and password are renamed into place as Vault's agent does it."""

    def __init__(self, folder, database):
        self._folder, self._database, self.user = folder, database, None
        self.rotate()

    def rotate(self):
        old, self.user, self.password = self.user, f"v-{uuid4().hex[:20]}", f"{uuid4().hex}@:/%#;{{}} &+"
        is_mysql = self._database.engine == "mysql"
        if is_mysql:
            self._database.run(f"CREATE USER '{self.user}' IDENTIFIED BY '{self.password}'")
            self._database.run(f"GRANT ALL ON *.* TO '{self.user}'")
        else:
            self._database.run(f"CREATE ROLE \"{self.user}\" LOGIN SUPERUSER PASSWORD '{self.password}'")
        for name, content in {"user": self.user, "password": self.password}.items():
            draft = self._folder / "draft"
            draft.write_text(f"{content}\n")
            # An older file is not waited for.
            os.utime(draft, (0, 0))
            draft.replace(self._folder / name)
        if old:
            self._database.run(f"DROP USER '{old}'" if is_mysql else f'ALTER ROLE "{old}" NOLOGIN')

    @property
    def url(self):
        port, name = self._database.server.port, self._database.name
        if self._database.engine == "odbc":
            address = f"Driver={{PostgreSQL Unicode}};Server=127.0.0.1;Port={port};Database={name}"
            return f"odbc://?odbc_connect={address};UID=${{file:user}};PWD=${{file:password}}"
        return f"{self._database.engine}://${{file:user}}:${{file:password}}@127.0.0.1:{port}/{name}"
