use super::Reporter;
use crate::base::Digest;
use crate::forge::Answer;
use crate::record::{Posted, ReviewRecord};

impl Reporter {
    pub(super) async fn post_comment(&self, review: &ReviewRecord) -> Answer<()> {
        let (Some(draft), number) = (&review.comment, review.number) else { return Ok(()) };
        let marker = format!("<!-- trueup {} -->", self.store.digest_key.digest(&("comment", number)).short());
        let share = self.config.share_name().map(|name| format!("**trueup for `{name}`**\n\n")).unwrap_or_default();
        let body = format!("{marker}\n{share}{}{}{}", draft.before, draft.preview, draft.after);
        let edited = match &review.posted {
            Some(posted) => Some(self.forge.write_comment(number, Some(posted.id), &body).await),
            None => None,
        };
        let written = match edited {
            Some(answer) if answer.as_ref().err().is_none_or(|refusal| refusal.status != Some(404)) => answer?,
            // It may have been posted just before a crash, or before the pull request was closed.
            _ => {
                let (all, own) = (self.forge.comments(number).await?, self.store.forge_user()?);
                let mut marked = all.iter().filter(|one| one.body.starts_with(&marker));
                // Anyone can copy the marker into a comment, even into an older one.
                let found = match own {
                    Some(own) => marked.find(|one| one.author.id == own),
                    None => marked.next().filter(|first| first.created == first.updated),
                };
                let id = found.map(|one| one.id);
                self.forge.write_comment(number, id, &body).await?
            }
        };
        self.store.set_forge_user(written.author.id)?;
        let earlier =
            review.posted.as_ref().filter(|posted| (&posted.head, &posted.base) == (&draft.head, &draft.base));
        let since =
            |plan: &Digest| earlier.and_then(|posted| posted.plans.get(plan)).copied().unwrap_or(written.updated);
        let posted = Posted {
            id: written.id,
            draft: Digest::of(draft),
            head: draft.head.clone(),
            base: draft.base.clone(),
            since: earlier.map_or(written.updated, |posted| posted.since),
            plans: draft.plans.keys().map(|plan| (*plan, since(plan))).collect(),
        };
        Ok(self.store.update_review(number, |review| {
            review.iter_mut().for_each(|review| review.posted = Some(posted.clone()))
        })?)
    }
}
