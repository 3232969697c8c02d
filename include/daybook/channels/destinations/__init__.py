"""The destinations other than e-mail: storage, webhooks and Slack."""
