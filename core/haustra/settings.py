"""The settings, each read from a `HAUSTRA_…` variable."""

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
        env_prefix="HAUSTRA_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    data: Folder = platformdirs.user_data_path("haustra")
    database_url: SecretStr | None = None
    redis_url: SecretStr | None = None
    index_dir: Folder | None = None

    ae_title: str = Field("HAUSTRA", pattern=AE_TITLE)
    dicom_host: str = "127.0.0.1"
    dicom_port: Port = 11112
    dicom_tls_certificate: Folder | None = None
    """A PEM file with the DICOM certificate and its chain. With it, the listener also takes TLS."""
    dicom_tls_key: Folder | None = None
    """The certificate's private key, unless that is in the same file."""
    dicom_tls_ca: Folder | None = None
    """A PEM file with the authorities that sign peers' certificates; the system's by default."""
    dicom_tls_verify_clients: bool = False
    """Whether a caller over TLS must show a certificate that `dicom_tls_ca` signed."""
    max_object_bytes: int = Field(16 << 30, gt=0)

    priors_from: str | None = Field(None, pattern=AE_TITLE)
    """The peer that is asked for a patient's earlier endoscopies when a new exam arrives."""
    retrieve_by: Literal["auto", "get", "move"] = "auto"
    """How exams are fetched from a peer. `auto` is C-GET where the peer offers it, else C-MOVE."""
    storage_commitment: bool = False
    """Whether to confirm to a tower that its objects are safe, so that it may delete them."""

    http_host: str = "127.0.0.1"
    http_port: Port = 8780
    http_processes: int = Field(1, ge=1)
    http_tls_certificate: Folder | None = None
    """A PEM file with the web server's certificate and its chain. With it, only HTTPS is served."""
    http_tls_key: Folder | None = None
    """The certificate's private key, unless that is in the same file."""
    behind_tls_proxy: bool = False
    """Whether one proxy adds TLS, and gives the client's address in X-Forwarded-For."""
    http_unencrypted: bool = False
    """Whether plain HTTP may listen beyond loopback."""
    http_published_host: str | None = None
    """In a container, the host's address on which the port is published. It decides on HTTPS."""
    session_hours: float = Field(12, gt=0, le=24 * 31)
    """How long after logging in a session ends."""
    session_idle_minutes: float = Field(30, ge=2)
    """How long after the last key, click or page a session ends."""

    oidc_issuer: str | None = Field(
        None, pattern=r"^(https://[^/]+|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?)(/|$)"
    )
    """The address of the OpenID Connect provider. With it, single sign-on is offered."""
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_scopes: str = "profile email"
    """What is asked for besides `openid`."""
    oidc_role_claim: str = "roles"
    """The claim that holds one of the three values below, or a list with one."""
    oidc_admin_value: str = "haustra-admin"
    oidc_clinician_value: str = "haustra-clinician"
    oidc_researcher_value: str = "haustra-researcher"

    depth_model: Annotated[str, AfterValidator(anchored)] = "haustra"
    models_dir: Folder | None = None
    lease_seconds: float = Field(15, ge=1)

    export_days: float = Field(7, gt=0, le=365)
    """How long a finished export stays on the server."""

    rejecting_senders: str | None = None
    """Whose rejection notes count, with commas between. By default, those of all who may store."""
    retention_days: int | None = Field(None, ge=1, le=100_000)
    """Exams that are older are deleted."""
    retention_gb: float | None = Field(None, gt=0)
    """While the files are larger than this, the oldest exams are deleted."""
    retention_grace_days: float = Field(7, ge=0)
    """How long after its last object arrived an exam is spared."""
    retention_keeps_lesions: bool = True
    """Whether an exam in which a lesion is recorded is spared."""

    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"
    log_format: Literal["text", "json"] = "text"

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
