"""The settings, each read from a `HAUSTRA_…` variable.

The manual's table of settings is generated from the fields' docstrings.
"""

from pathlib import Path
from typing import Annotated, Literal, Self

import platformdirs
from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Port = Annotated[int, Field(ge=1, le=65535)]
AE_TITLE = r"^[!-\[\]-~]([ -\[\]-~]{0,14}[!-\[\]-~])?$"
"""1 to 16 printable ASCII characters, without a backslash or outer spaces (PS3.5 6.2)."""


def anchored(model: str) -> str:
    """A model's name as it is, or its path made absolute, since workers run in other folders."""
    path = Path(model).expanduser()
    return str(path.absolute()) if model not in ("haustra", "dpt") and path.exists() else model


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="HAUSTRA_",
        env_ignore_empty=True,
        frozen=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
    )

    data: Folder = platformdirs.user_data_path("haustra")
    """The data folder, by default `~/.local/share/haustra`. It must be local when embedded, and
    mounted by every machine in a cluster."""
    database_url: SecretStr | None = None
    """A `postgresql://` address. Together with `HAUSTRA_REDIS_URL`, it selects the cluster."""
    redis_url: SecretStr | None = None
    """A `redis://` address, or `rediss://` for TLS. To trust your own authority, add
    `?ssl_ca_certs=FILE`."""
    index_dir: Folder | None = None
    """Where this host keeps its index, which belongs on a local disk. By default it is `index` in
    the data folder, or in `~/.cache/haustra` in a cluster."""

    ae_title: str = Field("HAUSTRA", pattern=AE_TITLE)
    """The title that Haustra calls with, and names as the place to retrieve from."""
    dicom_host: str = "127.0.0.1"
    """The address on which the DICOM listener takes calls."""
    dicom_port: Port = 11112
    """The DICOM listener's port."""
    dicom_tls_certificate: Folder | None = None
    """A PEM file with the DICOM certificate and its chain. With it, the listener also takes TLS."""
    dicom_tls_key: Folder | None = None
    """The certificate's private key, without a passphrase, unless it is in the same file."""
    dicom_tls_ca: Folder | None = None
    """A PEM file with the authorities that sign peers' certificates; the system's by default."""
    dicom_tls_verify_clients: bool = False
    """Whether a caller over TLS must show a certificate that one of those authorities signed."""
    max_object_bytes: int = Field(16 << 30, gt=0)
    """The size of the largest object that is accepted. The default is 16 GiB."""

    priors_from: str | None = Field(None, pattern=AE_TITLE)
    """The AE title of the peer that is asked for earlier endoscopies when a new exam arrives."""
    retrieve_by: Literal["auto", "get", "move"] = "auto"
    """How exams are fetched from a peer. `auto` uses C-GET where the peer offers it, and C-MOVE for
    each object that does not come that way."""
    storage_commitment: bool = False
    """Whether to confirm to a tower that its objects are safe, so that it may delete them."""

    http_host: str = "127.0.0.1"
    """The address on which the web server listens. Beyond loopback, it needs HTTPS."""
    http_port: Port = 8780
    """The web server's port."""
    http_processes: int = Field(1, ge=1)
    """The number of web processes, which share one index."""
    http_tls_certificate: Folder | None = None
    """A PEM file with the web server's certificate and its chain. With it, only HTTPS is served."""
    http_tls_key: Folder | None = None
    """The certificate's private key, without a passphrase, unless it is in the same file."""
    behind_tls_proxy: bool = False
    """Whether one proxy in front adds TLS. Its `X-Forwarded-` headers are then trusted, and cookies
    are sent only over HTTPS."""
    http_unencrypted: bool = False
    """Whether plain HTTP may listen beyond loopback."""
    http_published_host: str | None = None
    """In a container, the host's address on which the port is published. HTTPS is needed unless
    that is loopback."""
    session_hours: float = Field(12, gt=0, le=24 * 31)
    """How long after logging in a session ends."""
    session_idle_minutes: float = Field(30, ge=2)
    """How long after the last key, click or page a session ends."""

    oidc_issuer: str | None = Field(
        None, pattern=r"^(https://[^/]+|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?)(/|$)"
    )
    """The address of the OpenID Connect provider, which turns single sign-on on. It must be HTTPS,
    unless it is on loopback."""
    oidc_client_id: str | None = None
    """Haustra's client ID, as registered at the provider."""
    oidc_client_secret: SecretStr | None = None
    """That client's secret."""
    oidc_scopes: str = "profile email"
    """The scopes that are asked for besides `openid`."""
    oidc_role_claim: str = "roles"
    """The claim that holds a user's role, as one value or a list. Give its whole name, or a path
    with dots."""
    oidc_admin_value: str = "haustra-admin"
    """The value in that claim that makes a user an admin."""
    oidc_clinician_value: str = "haustra-clinician"
    """The value that makes a user a clinician."""
    oidc_researcher_value: str = "haustra-researcher"
    """The value that makes a user a researcher."""

    depth_model: Annotated[str, AfterValidator(anchored)] = "haustra"
    """The depth model of a new archive, and of `haustra reindex`."""
    models_dir: Folder | None = None
    """The folder of published weights. By default, they are in the Hugging Face cache."""
    lease_seconds: float = Field(15, ge=1)
    """How long a dead worker's frames wait for another. Give every machine the same value."""

    export_days: float = Field(7, gt=0, le=365)
    """How long a finished export stays on the server, counted from its release if it needs one."""

    rejecting_senders: str | None = None
    """Whose rejection notes are accepted, with commas between: AE titles, `import`, or
    `STOW-RS request of NAME`. By default, those of all who may store."""
    retention_days: int | None = Field(None, ge=1, le=100_000)
    """Exams that are older than this are deleted."""
    retention_gb: float | None = Field(None, gt=0)
    """While the received files are larger than this, the oldest exams are deleted. The database is
    not counted."""
    retention_grace_days: float = Field(7, ge=0)
    """How long an exam is spared after its last object arrived, as a tower's clock may be wrong."""
    retention_keeps_lesions: bool = True
    """Whether an exam in which a lesion is recorded is spared."""

    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"
    """The least severity that is logged."""
    log_format: Literal["text", "json"] = "text"
    """The form of the log's lines."""

    @field_validator("log_level", mode="before")
    @classmethod
    def _any_case(cls, level: str) -> str:
        return level.upper()

    @model_validator(mode="after")
    def _check_cluster(self) -> Self:
        if (self.database_url is None) != (self.redis_url is None):
            raise ValueError("a cluster needs both HAUSTRA_DATABASE_URL and HAUSTRA_REDIS_URL")
        if self.database_url and not self.database_url.get_secret_value().startswith("postgres"):
            raise ValueError("HAUSTRA_DATABASE_URL must begin with postgresql://")
        if self.redis_url and not self.redis_url.get_secret_value().startswith("redis"):
            raise ValueError("HAUSTRA_REDIS_URL must begin with redis:// or rediss://")
        return self

    @model_validator(mode="after")
    def _check_access(self) -> Self:
        if self.http_tls_key and not self.http_tls_certificate:
            raise ValueError("HAUSTRA_HTTP_TLS_KEY needs HAUSTRA_HTTP_TLS_CERTIFICATE")
        if (self.oidc_issuer is None) != (self.oidc_client_id is None):
            raise ValueError("single sign-on needs HAUSTRA_OIDC_ISSUER and HAUSTRA_OIDC_CLIENT_ID")
        return self

    @property
    def https(self) -> bool:
        """Whether browsers reach the web server over TLS."""
        return self.behind_tls_proxy or self.http_tls_certificate is not None

    @property
    def cluster(self) -> bool:
        return self.database_url is not None

    @property
    def index_root(self) -> Path:
        """Where this host keeps its index. A cluster's data folder is shared, so not there."""
        if self.index_dir:
            return self.index_dir
        return (platformdirs.user_cache_path("haustra") if self.cluster else self.data) / "index"
