"""Decides whether people need passwords, and makes the accounts of those who are invited.

Potato's own list of allowed names is not enough, since whoever registers a listed name first gets it. So each name has
an account before Potato starts, and nobody can register.
"""

from __future__ import annotations

import json
import secrets
import ssl
from collections.abc import Sequence
from pathlib import Path

from otel_runtree.labels.potato.config import Config
from otel_runtree.labels.potato.copies import json_records
from otel_runtree.labels.potato.project import CONFIG, ProjectError
from otel_runtree.labels.potato.state import project_files
from otel_runtree.labels.rows import invitation_problem
from otel_runtree.model.jsontext import Row
from otel_runtree.storage.files import replace_file

_ACCOUNTS = "user_config.json"
# This key of an account is our own. Potato keeps it.
_INVITED = "invited"
# This file outlasts the accounts, so that removing the last person does not let everyone in.
_INVITED_ONLY = "invited-only"
_INVITED_ONLY_TEXT = b"While this file is here, `otel-runtree annotate` asks for passwords on loopback too.\n"
_TLS_FILES = ("ssl_cert", "ssl_key")
_PASSWORD_BYTES = 12
_LONGEST_NAME = 200


class Accounts:
    """Potato's file of accounts, which has a line of JSON for each. Potato must not be running."""

    def __init__(self, project: Path, config: Config) -> None:
        self._project, self._config = project, config
        named = _section(config, "authentication").get("user_config_path")
        found = [project / str(named)] if named else project_files(project, _ACCOUNTS)
        self.path = found[0] if found else project / _ACCOUNTS
        self._accounts: list[Row] = []
        for number, (line, account) in enumerate(json_records(self.path, as_lines=True), 1):
            if account:
                self._accounts.append(account)
            elif line.strip():
                raise ProjectError(f"{self.path}, line {number} is not an account; repair or delete that line")

    @property
    def names(self) -> list[str]:
        """Those who can sign in. Potato also lists names that were used without a password."""
        return [str(account.get("username")) for account in self._accounts if account.get("password")]

    @property
    def is_by_invitation(self) -> bool:
        """True if the config lists people, or if anyone has been invited, even if they have since been removed."""
        has_invited = any(account.get(_INVITED) for account in self._accounts)
        return has_invited or bool(_listed_names(self._config)) or (self._project / _INVITED_ONLY).exists()

    @property
    def is_used(self) -> bool:
        """False if the config has people sign in by other means, such as single sign-on."""
        return bool(_section(self._config, "authentication").get("method", "in_memory") == "in_memory")

    def invite(self, names: Sequence[str]) -> dict[str, str | None]:
        """Give an account to each of these who has none, and to each such name on the config's list.

        Returns the passwords of the named and the new. It is None for one that Potato keeps only as a hash.
        """
        if not self.is_used:
            if names:
                raise ProjectError(
                    f"--invite cannot be used with the `authentication.method` of {self._project / CONFIG}"
                )
            return {}
        accounts = {account.get("username"): account for account in self._accounts}
        unregistered = [name for name in _listed_names(self._config) if name not in self.names]
        invited = list(dict.fromkeys([*names, *unregistered]))
        for name in invited:
            if name not in self.names:
                _check_name(name, list(map(str, accounts)))
            account = accounts.get(name, {"username": name})
            password = account.get("password") or secrets.token_urlsafe(_PASSWORD_BYTES)
            accounts[name] = account | {"password": password, _INVITED: True}
        if invited:
            self._accounts = list(accounts.values())
            self.path.touch()
            self.path.chmod(0o600)
            replace_file(self.path, "".join(f"{json.dumps(account)}\n" for account in self._accounts).encode())
        if self.is_by_invitation:
            replace_file(self._project / _INVITED_ONLY, _INVITED_ONLY_TEXT)
        passwords = {name: str(accounts[name]["password"]) for name in invited}
        # Potato writes a hash as `salt$digest`, and our passwords have no such sign.
        return {name: None if "$" in password else password for name, password in passwords.items()}


def asks_for_passwords(config: Config) -> bool:
    return bool(config.get("require_password", True)) and not _waiver(config)


def is_registration_open(config: Config) -> bool:
    """True only if the user has written so into the config."""
    return _section(config, "user_config").get("allow_all_users") is True


def with_passwords(project: Path, config: Config, accounts: Accounts) -> Config:
    """The config under which only those with an account get in."""
    if waiver := _waiver(config):
        raise ProjectError(
            f"{project / CONFIG} sets `{waiver}`, which lets anyone in without a password. "
            f"Remove it, or serve on 127.0.0.1 with no invited accounts, `user_config.users` or file {_INVITED_ONLY}."
        )
    path = {"user_config_path": str(accounts.path.absolute())} if accounts.is_used else {}
    # The proxy in front of Potato takes over TLS.
    return {key: value for key, value in config.items() if key not in _TLS_FILES} | {
        "require_password": True,
        "user_config": _section(config, "user_config") | {"allow_all_users": is_registration_open(config)},
        "authentication": _section(config, "authentication") | path,
    }


def tls_context(project: Path, config: Config) -> ssl.SSLContext | None:
    """The certificate with which the config has Potato serve HTTPS, if it names one."""
    if not all(map(config.get, _TLS_FILES)):
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate, key = (project / str(config[name]) for name in _TLS_FILES)
    try:
        context.load_cert_chain(certificate, key)
    except OSError as error:
        raise ProjectError(f"cannot use the certificate {certificate} with the key {key}: {error}") from None
    return context


def _waiver(config: Config) -> str | None:
    """The setting, if any, with which Potato lets people in without a password, whatever else it is told."""
    settings = {
        "require_no_password": config.get("require_no_password"),
        "debug": config.get("debug"),
        "login.type": _section(config, "login").get("type") in ("url_direct", "prolific"),
        "crowdsourcing.provider": _section(config, "crowdsourcing").get("provider"),
    }
    return next((name for name, is_set in settings.items() if is_set), None)


def _listed_names(config: Config) -> list[str]:
    listed = _section(config, "user_config").get("users") or []
    names = [
        entry.get("username") or entry.get("user") or entry.get("id") if isinstance(entry, dict) else entry
        for entry in (listed if isinstance(listed, list) else [listed])
    ]
    return [name for name in names if isinstance(name, str)]


def _check_name(name: str, taken: Sequence[str]) -> None:
    """Potato names a folder after each person."""
    is_fit = name == name.strip() and 0 < len(name) <= _LONGEST_NAME and name.isprintable()
    if not is_fit or name.startswith(".") or not {"/", "\\"}.isdisjoint(name):
        raise ProjectError(f"cannot invite {name!r}: a name must be fit for a folder, and not start with a dot")
    if problem := invitation_problem(name, taken):
        raise ProjectError(problem)


def _section(config: Config, key: str) -> Config:
    return section if isinstance(section := config.get(key), dict) else {}
