//! Posts trueup's comment on a pull request. There is one comment for each pull request, which is edited in place.

use super::Reporter;
use crate::base::{Digest, Timestamp};
use crate::infra::forge::{Comment, ForgeResult};
use crate::model::record::{CommentDraft, PostedComment, ReviewRecord};

impl Reporter {
    /// Posts a review's draft comment, and records what the forge now shows.
    pub(super) async fn post_comment(&self, review: &ReviewRecord) -> ForgeResult<()> {
        let Some(draft) = &review.comment else {
            return Ok(());
        };
        let marker = self.marker(review.number);
        let heading = match self.config.instance_name() {
            Some(name) => format!("**trueup for `{name}`**\n\n"),
            None => String::new(),
        };
        let body = format!("{marker}\n{heading}{}{}{}", draft.header, draft.preview, draft.footer);
        let comment = self.edit_or_add_comment(review, &marker, &body).await?;
        self.store.set_forge_user(comment.author.id)?;
        let posted = posted_record(draft, &comment, review.posted.as_ref());
        self.store.update_review(review.number, |stored| {
            if let Some(stored) = stored {
                stored.posted = Some(posted);
            }
        })?;
        Ok(())
    }

    /// Returns the hidden first line by which this state folder recognises its comment on a pull request.
    fn marker(&self, pull: u64) -> String {
        let digest = self.store.digest_key.digest(&("comment", pull));
        format!("<!-- trueup {} -->", digest.short())
    }

    async fn edit_or_add_comment(&self, review: &ReviewRecord, marker: &str, body: &str) -> ForgeResult<Comment> {
        if let Some(posted) = &review.posted {
            match self.forge.write_comment(review.number, Some(posted.id), body).await {
                Err(refusal) if refusal.status == Some(404) => {}
                result => return result,
            }
        }
        let existing_id = self.find_unrecorded_comment(review.number, marker).await?;
        self.forge.write_comment(review.number, existing_id, body).await
    }

    /// Returns the id of a comment that trueup posted but has no record of.
    ///
    /// That happens after a crash just after posting, and when a closed pull request is reopened.
    async fn find_unrecorded_comment(&self, pull: u64, marker: &str) -> ForgeResult<Option<u64>> {
        let comments = self.forge.comments(pull).await?;
        let mut marked = comments.iter().filter(|comment| comment.body.starts_with(marker));
        // Anyone can copy the marker into a comment, even into an older comment by editing it. If trueup's user is not
        // known yet, only the oldest marked comment is trusted, and only if it was never edited.
        let comment = match self.store.forge_user()? {
            Some(user_id) => marked.find(|comment| comment.author.id == user_id),
            None => marked.next().filter(|oldest| oldest.created == oldest.updated),
        };
        Ok(comment.map(|comment| comment.id))
    }
}

/// Describes a comment that was just written, including since when it has shown its commit and each of its plans.
///
/// Those times decide which plans an approval covers, so an edit keeps them for whatever the comment showed before.
fn posted_record(draft: &CommentDraft, comment: &Comment, previous: Option<&PostedComment>) -> PostedComment {
    let previous = previous.filter(|previous| previous.head == draft.head && previous.base == draft.base);
    let shown_since = |plan: &Digest| -> Timestamp {
        let earlier = previous.and_then(|previous| previous.plans.get(plan));
        earlier.copied().unwrap_or(comment.updated)
    };
    PostedComment {
        id: comment.id,
        draft_digest: Digest::of(draft),
        head: draft.head.clone(),
        base: draft.base.clone(),
        since: previous.map_or(comment.updated, |previous| previous.since),
        plans: draft.plans.keys().map(|plan| (*plan, shown_since(plan))).collect(),
    }
}
