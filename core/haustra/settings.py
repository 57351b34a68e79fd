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
    behind_tls_proxy: bool = False

    depth_model: Annotated[str, AfterValidator(anchored)] = "haustra"
    models_dir: Folder | None = None
    lease_seconds: float = Field(15, ge=1)

    export_days: float = Field(7, gt=0, le=365)
    """How long a finished export stays on the server."""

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

    @property
    def cluster(self) -> bool:
        return self.database_url is not None

    @property
    def index_root(self) -> Path:
        """Where this host keeps its index. A cluster's data folder is shared, so not there."""
        if self.index_dir:
            return self.index_dir
        return (platformdirs.user_cache_path("haustra") if self.cluster else self.data) / "index"
