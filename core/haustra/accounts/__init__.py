"""Users, tokens and log-ins. Only hashes of their secrets are stored."""

from haustra.accounts.log_ins import log_in, log_in_from_provider
from haustra.accounts.owners import account_named, account_names, researchers_accounts
from haustra.accounts.principals import USER_ROLES, Days, Principal, Role, TokenKind
from haustra.accounts.tokens import (
    TOKEN_DAYS,
    ApiToken,
    api_tokens,
    check_token,
    create_api_token,
    issue_token,
    revoke_api_tokens,
    spend_token,
)
from haustra.accounts.users import (
    MIN_PASSWORD_LENGTH,
    Changes,
    User,
    add_user,
    all_users,
    change_user,
    remove_user,
)

__all__ = [
    "MIN_PASSWORD_LENGTH",
    "TOKEN_DAYS",
    "USER_ROLES",
    "ApiToken",
    "Changes",
    "Days",
    "Principal",
    "Role",
    "TokenKind",
    "User",
    "account_named",
    "account_names",
    "add_user",
    "all_users",
    "api_tokens",
    "change_user",
    "check_token",
    "create_api_token",
    "issue_token",
    "log_in",
    "log_in_from_provider",
    "remove_user",
    "researchers_accounts",
    "revoke_api_tokens",
    "spend_token",
]
